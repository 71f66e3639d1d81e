"""`--wait`, `--wait-event`, `--watch` and `--progress` for many jobs."""

import contextlib
from collections import Counter
from functools import partial

from headrace.cli.console import Args, complain
from headrace.cli.display.output import OutputWriter
from headrace.cli.submitting.logs import Logs
from headrace.client.follow.cursors import Follower, split_event_name
from headrace.client.follow.watching import watch_jobs
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.model.job.info import JobInfo, exit_code
from headrace.model.job.outcome import describe_end, is_by_max_fails
from headrace.views.ids import shown, with_ids_shown


def wait_for(args: Args, address: Address, events: dict[JobID, str | None], logs: Logs) -> int:
    """Waits for each job's own event, or else its end. Returns the largest exit code."""
    by_event: dict[str, list[JobID]] = {}
    for waited, name in events.items():
        by_event.setdefault("clean" if args.watch else name or "clean", []).append(waited)
    all_news = (
        (event, news)
        for name, ids in by_event.items()
        for log, event in [split_event_name(name)]
        for news in watch_jobs(address, ids, log=log, event=event, output=args.watch)
    )
    status = 0
    stopped: Counter[str] = Counter()  # by --max-fails, which can cancel a million at once
    with contextlib.ExitStack() as stack:
        bar = None
        if args.progress:
            from headrace.cli.display.progress import ProgressBar

            bar = stack.enter_context(ProgressBar("jobs", len(events), args.jps))

        def write(job_id: int, stream: str, data: bytes) -> None:
            if bar:
                bar.clear_line()
            logs.write(job_id, stream, data)

        outputs = _Outputs(stack.enter_context(contextlib.closing(ConnectionPool(address))), args)
        for event, news in all_news:
            for job_id in news.printed:
                outputs.show(job_id, partial(write, job_id))
            for info, reached in news.settled:
                outputs.finish(info.id)
                code, message = _verdict(info, event, reached, args.verbose)
                status = max(status, code)
                if is_by_max_fails(info.exception) and info.id not in logs.paths_of:
                    stopped[info.exception.note] += 1
                elif message:
                    line = f"headrace: {shown(info.id)}: {with_ids_shown(message)}\n"
                    write(info.id, "stderr", line.encode())
                if bar:
                    bar.advance(1, failed=bool(code))
    for note, count in stopped.items():
        complain(with_ids_shown(f"canceled {plural(count, 'job')}: {note}"))
    return status


def _verdict(info: JobInfo, event: str, reached: bool, verbose: int) -> tuple[int, str | None]:
    if reached and (event not in ("clean", "finish") or info.result is None):
        return 0, None
    if reached and info.success and not verbose:
        return 0, None
    end = describe_end(info.exception, info.waitstatus)
    if reached:
        return exit_code(info), end
    return exit_code(info) or 1, f"ended without {event}: {end}"


class _Outputs:
    def __init__(self, pool: ConnectionPool, args: Args) -> None:
        self._pool = pool
        self._args = args
        self._open: dict[int, tuple[Follower, OutputWriter]] = {}

    def show(self, job_id: int, write: "partial[None]") -> None:
        if job_id not in self._open:
            prefix = f"{shown(job_id)}: " if self._args.label_io else None
            writer = OutputWriter(write, prefix, whole_lines=not self._args.unbuffered)
            self._open[job_id] = Follower(self._pool, job_id, ("output",)), writer
        follower, writer = self._open[job_id]
        for page in follower.pages(follow=False):
            writer.show(page.chunks)

    def finish(self, job_id: int) -> None:
        if job_id in self._open:
            self._open.pop(job_id)[1].flush()
