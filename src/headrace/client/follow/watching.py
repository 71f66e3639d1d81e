"""Waits for many jobs at once, through any number of manager restarts."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from headrace.client.link.address import Address
from headrace.client.link.connection import Connection, ConnectionLostError
from headrace.model.job.info import JobInfo, info_from_row
from headrace.protocol import requests

IDS_PER_REQUEST = 5000
_NAP_SECONDS_PER_JOB = 0.0002
_LONGEST_NAP_SECONDS = 0.1


class News(NamedTuple):
    settled: list[tuple[JobInfo, bool]]  # each job, and whether it had the event before it ended
    printed: list[int]  # jobs that may have new output


def watch_jobs(
    address: Address,
    ids: Iterable[int],
    *,
    log: Literal["main", "exec"] = "main",
    event: str = "clean",
    output: bool = False,
    deadline: float | None = None,
) -> Iterator[News]:
    remaining = dict.fromkeys(ids)
    connection = Connection(address)
    try:
        while remaining:
            # The manager keeps the list with the connection, so a new one starts over.
            unsent = iter(list(remaining))
            connection.open()
            greeting = connection.greeting
            while remaining:
                added = list(islice(unsent, IDS_PER_REQUEST))
                request = requests.Watch(
                    ids=added, log=log, event=event, output=output, wait=not added
                )
                try:
                    reply = connection.call_once(request, deadline=deadline)
                except ConnectionLostError:
                    break
                if connection.greeting is not greeting:  # it has reconnected, to a new manager
                    connection.close()
                    break
                settled = [(info_from_row(row), reached) for row, reached in reply["settled"]]
                for info, _ in settled:
                    del remaining[info.id]
                yield News(settled, reply["printed"])
                if not added and len(settled) < 500:
                    # With many jobs to go, let news gather rather than wake for each one.
                    time.sleep(min(len(remaining) * _NAP_SECONDS_PER_JOB, _LONGEST_NAP_SECONDS))
    finally:
        connection.close()
