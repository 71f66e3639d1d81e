"""Asks a running manager for a backup, and then those of the nested instances that run."""

import os
from collections.abc import Iterable
from contextlib import closing

from headrace.client.link.address import Address, PathLike
from headrace.client.link.connection import Connection
from headrace.client.link.pool import ConnectionPool
from headrace.errors import HeadraceError
from headrace.protocol import requests


def back_up(pool: ConnectionPool, destination: PathLike) -> list[str]:
    """Returns a warning for each nested instance that is left out."""
    reply = pool.call_once(requests.Backup(destination=os.path.abspath(destination)))
    return back_up_nests(reply["nests_in_use"])


def back_up_nests(nests: Iterable[tuple[str, str]]) -> list[str]:
    notes = []
    for state, destination in nests:
        try:
            with closing(Connection(Address(state=state), reason=None)) as connection:
                if not connection.open():
                    raise HeadraceError("it is damaged, or runs on another host, or just ended")
                reply = connection.call_once(requests.Backup(destination=destination, nested=True))
            notes += back_up_nests(reply["nests_in_use"])
        except HeadraceError as error:
            notes.append(f"the backup lacks the nested instance in {state}: {error}")
    return notes
