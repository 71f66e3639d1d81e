"""Submits planned jobs and prints their ids, for `submit`, `bulksubmit` and `batch`."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

from headrace.cli.console import Args, UsageError, warn
from headrace.cli.submitting.copies import Planned, Planner, count_copies
from headrace.cli.submitting.logs import LogPaths, Logs
from headrace.cli.submitting.on_end import submit_follow_up
from headrace.client.jobspec.paths import PathCheck
from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.client.submission import (
    Group,
    Submission,
    new_failure_limit,
    new_throttle,
    submit_all,
)
from headrace.formats.jobid import JobID
from headrace.views.ids import id_writer


def submit_copies(args: Args, planner: Planner) -> int:
    """One job, or as many as --cc asks for."""
    if args.max_fails is not None and (args.cc, args.bcc, args.dag) == (None, None, None):
        raise UsageError("--max-fails is for many jobs; give it with --cc, --dag or `bulksubmit`")
    plan = planner.copies(args)
    if not args.dry_run:
        return submit_planned(args, plan, count_copies(args), args.on_end)
    from headrace.cli.submitting.dry_run import print_jobspec

    for planned in plan:
        print_jobspec(planned.submission.parts)
    return 0


def submit_planned(args: Args, plan: Iterable[Planned], total: int, on_end: str | None) -> int:
    waits = args.wait or args.watch or args.wait_event
    logs, address = Logs(), Address()
    ids: list[JobID] = []
    events: list[str | None] = []

    def noting_event(planned: Planned) -> Planned:
        events.append(planned.wait_event)
        return planned

    plan = map(noting_event, plan) if waits else plan
    groups = new_throttle(args.throttle), new_failure_limit(args.max_fails)
    batches = _submit(address, plan, logs, args.quiet, groups, on_end)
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

    return wait_for(args, address, dict(zip(ids, events, strict=True)), logs)


def _submit(
    address: Address,
    plan: Iterable[Planned],
    logs: Logs,
    quiet: bool,
    groups: tuple[Group | None, Group | None],
    on_end: str | None,
) -> Iterator[list[JobID]]:
    unanswered: deque[LogPaths] = deque()
    write_id = id_writer()
    first: list[Submission] = []
    taken: list[JobID] = []

    def submissions() -> Iterator[Submission]:
        check = PathCheck(warn)
        for submission, paths, _ in plan:
            check.see(submission.parts)
            logs.create(paths)
            unanswered.append(paths)
            if not first:
                first.append(submission)
            yield submission

    def follow_up() -> None:
        if on_end and taken:
            submit_follow_up(address, on_end, first[0], taken)

    with contextlib.closing(Connection(address)) as connection, contextlib.ExitStack() as stack:
        stack.callback(follow_up)  # even after an error or Ctrl-C, for the jobs already accepted
        for batch in submit_all(connection, submissions(), warn, *groups):
            taken += batch if on_end else ()
            for paths, group in groupby(batch, lambda _: unanswered.popleft()):
                ids = list(group)
                if any(paths):
                    logs.paths_of.update(dict.fromkeys(ids, paths))
                if not quiet:
                    lines = "".join(write_id(job_id) + "\n" for job_id in ids)
                    logs.write(ids[0], "stdout", lines.encode())
            yield batch
