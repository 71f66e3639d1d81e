"""Submits planned jobs and prints their ids, for `submit` and `bulksubmit`."""

import contextlib
import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import BinaryIO

from headrace.cli.console import Args, id_writer, warn
from headrace.cli.submitting.copies import LogPaths, Planned
from headrace.cli.submitting.on_end import submit_follow_up
from headrace.client.address import Address
from headrace.client.connection import Connection
from headrace.client.submission import Submission, new_throttle, submit_all
from headrace.formats.jobid import JobID
from headrace.formats.jobspec_parts import JobspecParts, join_jobspec


class Logs:
    """Where each job's id, output and messages go: the terminal, or the files of --log."""

    def __init__(self) -> None:
        self.paths_of: dict[int, LogPaths] = {}
        self._created: set[str] = set()

    def create(self, paths: LogPaths) -> None:
        """Called before the job is submitted, so that a bad path costs no id."""
        for path in paths:
            if path and path not in self._created:
                open(path, "wb").close()
                self._created.add(path)

    def write(self, job_id: int, stream: str, data: bytes) -> None:
        out, error = self.paths_of.get(job_id, (None, None))
        path = out if stream == "stdout" else error or out
        file: BinaryIO
        # Opened each time, since there may be a file for each of thousands of jobs.
        with (
            open(path, "ab")
            if path
            else contextlib.nullcontext(getattr(sys, stream).buffer) as file
        ):
            file.write(data)
            file.flush()


def submit_planned(args: Args, plan: Iterable[Planned], total: int, on_end: str | None) -> int:
    waits = args.wait or args.watch or args.wait_event
    logs, address = Logs(), Address()
    ids: list[JobID] = []
    batches = _submit(address, plan, logs, args.quiet, new_throttle(args.throttle), on_end)
    if args.progress and not waits:
        from headrace.cli.display.progress import ProgressBar

        with ProgressBar("submitting", total, args.jps) as bar:
            for batch in batches:
                bar.advance(len(batch))
        return 0
    for batch in batches:
        ids += batch if waits else ()
    if not waits:
        return 0
    from headrace.cli.submitting.waiting import wait_for

    return wait_for(args, address, ids, logs)


def print_jobspec(parts: JobspecParts) -> None:
    from headrace.formats.jobspec_check import check_jobspec
    from headrace.formats.shell_options import check_launch_settings

    document = join_jobspec(parts)
    for warning in check_jobspec(document):
        warn(warning)
    check_launch_settings(document)
    print(json.dumps(document))


def _submit(
    address: Address,
    plan: Iterable[Planned],
    logs: Logs,
    quiet: bool,
    throttle: tuple[str, int] | None,
    on_end: str | None,
) -> Iterator[list[JobID]]:
    unanswered: deque[LogPaths] = deque()
    write_id = id_writer()
    first: list[Submission] = []
    taken: list[JobID] = []

    def submissions() -> Iterator[Submission]:
        for submission, paths in plan:
            logs.create(paths)
            unanswered.append(paths)
            if not first:
                first.append(submission)
            yield submission

    def follow_up() -> None:
        if on_end and taken:
            submit_follow_up(address, on_end, first[0], taken)

    with contextlib.closing(Connection(address)) as connection, contextlib.ExitStack() as stack:
        stack.callback(follow_up)  # also for the jobs that were taken before an error or Ctrl-C
        for batch in submit_all(connection, submissions(), warn, throttle):
            taken += batch if on_end else ()
            for paths, group in groupby(batch, lambda _: unanswered.popleft()):
                ids = list(group)
                if any(paths):
                    logs.paths_of.update(dict.fromkeys(ids, paths))
                if not quiet:
                    lines = "".join(write_id(job_id) + "\n" for job_id in ids)
                    logs.write(ids[0], "stdout", lines.encode())
            yield batch
