"""The public `Job`: a handle on one job of an instance."""

import math
import os
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from signal import SIGTERM
from typing import Any, Literal

from headrace.client import resizes
from headrace.client.follow.cursors import Follower, OutputChunk
from headrace.client.link.connection import deadline_after
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import with_details
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats import idset
from headrace.formats.jobid import JobID
from headrace.formats.text import printable
from headrace.model.job.eventlog import Event
from headrace.model.job.held import JobResources, await_answer, held_at, held_history
from headrace.model.job.info import JobInfo, info_from_row
from headrace.model.job.readings import Reading
from headrace.model.job.states import PENDING, RUN
from headrace.model.job.urgency import parse_urgency
from headrace.model.jobspec.dependencies import refuse_scope_key
from headrace.model.jobspec.updates import resolve_updates
from headrace.protocol import requests

_INPUT_PIECE_BYTES = 2**20


class Job:
    """A job, by its id. Every method asks the manager, so a handle is never out of date."""

    __slots__ = ("_pool", "id")

    def __init__(self, pool: ConnectionPool, job_id: JobID) -> None:
        """Private: get a job from `Instance.submit` or `Instance.job`."""
        self._pool = pool
        self.id = job_id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __await__(self) -> Generator[Any, None, JobInfo]:
        """`wait` for asyncio. Canceling the waiting task leaves the job alone."""
        from headrace.client.follow.awaiting import await_end  # asyncio is slow to import

        return await_end(self._pool, self.id).__await__()

    def info(self, *, details: bool = True) -> JobInfo:
        """The details, such as its command and parameters, take a second request."""
        (row,) = self._pool.call(requests.GetJobs(ids=[self.id]))["rows"]
        if row is None:
            raise UnknownJobError
        info = info_from_row(row)
        return with_details(self._pool, [info])[0] if details else info

    def wait(self, timeout: float | None = None, *, details: bool = False) -> JobInfo:
        """Waits until the job is inactive, whatever its result. Raises TimeoutError."""
        for _ in Follower(self._pool, self.id, ()).pages(True, deadline_after(timeout)):
            pass
        return self.info(details=details)

    def wait_event(
        self,
        name: str,
        *,
        log: Literal["main", "exec", "sched"] = "main",
        timeout: float | None = None,
    ) -> Event:
        """The first event of that name, past or future. RefusedError if the job ends without."""
        for event in self.events(log=log, follow=True, timeout=timeout):
            if event.name == name:
                return event
        raise RefusedError(f"the job ended without the event {name!r}")

    def events(
        self,
        *,
        log: Literal["main", "exec", "sched"] = "main",
        follow: bool = False,
        timeout: float | None = None,
    ) -> Iterator[Event]:
        """The eventlog so far, and with `follow` the rest as it happens.

        "exec" has its tasks' events, and "sched" each change in why it waited.
        """
        for page in Follower(self._pool, self.id, (log,)).pages(follow, deadline_after(timeout)):
            yield from page.events or page.exec_events or page.sched_events

    def output(
        self, stream: Literal["stdout", "stderr"] = "stdout", *, attempt: int | None = None
    ) -> str:
        """What it has printed so far, in all attempts or one. `chunks` has the exact bytes."""
        if stream not in ("stdout", "stderr"):
            raise FormatError(f"a stream is stdout or stderr, not {stream!r}")
        by_task: dict[tuple[int, int], list[bytes]] = {}
        for chunk in self.chunks():
            if chunk.stream == stream and attempt in (None, chunk.attempt):
                by_task.setdefault((chunk.attempt, chunk.task), []).append(chunk.data)
        return "".join(b"".join(by_task[key]).decode(errors="replace") for key in sorted(by_task))

    def logs(self, tail: int | None = None, follow: bool = False) -> Iterator[str]:
        """The lines of both streams, whether they were captured or went to files on any node.

        `tail` begins with the last so many of each source, and `follow` goes on until the job ends.
        If a file cannot be read, RefusedError comes after the lines of the others.
        """
        from headrace.client.logs.lines import text_lines  # `submit` has no use for it

        return text_lines(self._pool, self.id, tail, follow)

    def chunks(
        self, *, follow: bool = False, tail_bytes: int | None = None, timeout: float | None = None
    ) -> Iterator[OutputChunk]:
        """The output in the order in which it arrived, and with `follow` until the job ends.

        With `tail_bytes` it begins at the chunk that holds the start of the last so many bytes.
        """
        follower = Follower(self._pool, self.id, ("output",), tail_bytes)
        for page in follower.pages(follow, deadline_after(timeout)):
            yield from page.chunks

    def feed(self, data: bytes | Iterable[bytes], *, tasks: str | None = None) -> None:
        """Once the job runs, sends it this standard input and then end-of-file.

        `tasks` is an idset of the ranks that get it; by default all do.
        """
        idset.parse_ranges(tasks or "")
        sender, number = os.urandom(8).hex(), 0

        def send(piece: bytes, eof: bool = False) -> bool:
            nonlocal number
            number += 1
            request = requests.Input(id=self.id, sender=sender, number=number, tasks=tasks, eof=eof)
            return self._pool.call(request, piece)["open"]

        if not send(b""):  # so that nothing is taken from `data` for a job that never starts
            return
        for block in [data] if isinstance(data, bytes) else data:
            for start in range(0, len(block), _INPUT_PIECE_BYTES):
                if not send(block[start : start + _INPUT_PIECE_BYTES]):
                    return
        send(b"", eof=True)

    def readings(self) -> list[Reading]:
        """What it has used over time on each node, the earliest first. A short job has none."""
        reply = self._pool.call(requests.Readings(id=self.id))
        return list(map(Reading._make, reply["readings"]))

    def why(self) -> str:
        """One sentence on what the job waits for, or why it failed."""
        return printable(self._pool.call(requests.Why(id=self.id))["why"])

    def emit(self, symbol: str) -> None:
        """Delivers a symbol from this running job for good, and sends the message of that name."""
        refuse_scope_key(symbol, "give the name alone, since the job's --makes has the scope")
        self._pool.call(requests.Emit(id=self.id, symbol=symbol))

    def cancel(self, note: str = "") -> None:
        self.raise_exception("cancel", note=note)

    def raise_exception(self, type: str, *, severity: int = 0, note: str = "") -> None:
        """Severity 0 ends the job; 1 to 7 are only recorded."""
        self._pool.call_once(requests.Raise(id=self.id, type=type, severity=severity, note=note))

    def kill(self, signal: int = SIGTERM) -> None:
        """Sends a signal to every task."""
        self._pool.call_once(requests.Kill(id=self.id, signal=int(signal)))

    def set_urgency(self, urgency: int | str) -> int:
        """Takes 0 to 31, "hold", "default" or "expedite". Returns the urgency that it had."""
        reply = self._pool.call_once(
            requests.SetUrgency(id=self.id, urgency=parse_urgency(urgency))
        )
        return reply["before"]

    def add_memo(self, memo: Mapping[str, Any]) -> None:
        """Merges these keys into the job's memo. None removes a key."""
        self._pool.call_once(requests.Memo(id=self.id, memo=dict(memo)))

    def update(self, **changes: Any) -> dict[str, Any]:
        """Changes `duration` (seconds, "2h" or "+10m"), or more of a job that waits.

        That is `mem`, `cores_per_task`, `gpus_per_task`, `retries`, `throttle`, `name`, `queue`,
        `project` or `bank`.
        Returns the jobspec paths that were set, with their values.
        """
        updates = resolve_updates(changes, lambda: self.info().duration)
        self._pool.call_once(requests.Update(id=self.id, updates=updates))
        return updates

    def grow(
        self,
        count: int | None = None,
        *,
        shape: str | None = None,
        same_nodes: bool = False,
        resources: Mapping[str, int] | None = None,
        duration: float | str | None = None,
        give_up_after: float | str | None = None,
        wait: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Asks for `count` more nodes or slots, or so many times the RFC 46 `shape`.

        `resources` are units of pools. All of it goes back by itself `duration` after it came, and
        the request is withdrawn if it has waited for `give_up_after`. With `wait` it returns once
        the job has grown, or raises RefusedError or TimeoutError.
        """
        request = requests.Grow(
            id=self.id,
            count=resizes.checked_count(count) or 0,
            shape=shape,
            same_nodes=same_nodes,
            by_itself=self._is_caller(),
            pools=resizes.checked_pools(resources),
            duration=resizes.checked_seconds(duration, "--for", least=1e-6),
            timeout=resizes.checked_seconds(give_up_after, "--timeout", least=0),
        )
        deadline = deadline_after(timeout)
        self._resize(request, wait, timeout)
        if wait and count:
            from headrace.client.nesting.reaching import await_nodes

            await_nodes(self._pool, self.id, lambda: self.resources().nnodes, deadline)

    def cancel_growth(self) -> None:
        """Withdraws the request to grow that waits."""
        self._pool.call_once(requests.CancelGrowth(id=self.id))

    def shrink(
        self,
        count: int | None = None,
        *,
        ranks: str | None = None,
        resources: Mapping[str, int] | None = None,
        wait: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Gives back `count` nodes or slots (the latest first), the idset `ranks`, or pools."""
        request = requests.Shrink(
            id=self.id,
            count=resizes.checked_count(count),
            ranks=ranks,
            by_itself=self._is_caller(),
            pools=resizes.checked_pools(resources),
        )
        self._resize(request, wait, timeout)

    def confirm_shrink(self) -> None:
        """Says that the program no longer uses what is `leaving` in its `resources()`."""
        self._pool.call(requests.ConfirmShrink(id=self.id))

    def report_metrics(self, metrics: Mapping[str, float]) -> None:
        """Records numbers, on which the rules of its jobspec may act."""
        for name, value in metrics.items():
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise FormatError(f"the metric {name} must be a finite number, not {value!r}")
        self._pool.call_once(requests.Metrics(id=self.id, values=dict(metrics)))

    def requeue(self, note: str = "") -> None:
        """Gives it the grace to checkpoint, and queues it again at no retry's cost."""
        self._pool.call_once(requests.Requeue(id=self.id, note=note))

    def suspend(self, note: str = "") -> None:
        """Stops all its processes and its time limit. Its cores serve others until `resume`."""
        self._pool.call_once(requests.Suspend(id=self.id, note=note))

    def resume(self) -> None:
        """Lets it go on as soon as its cores are free. Its `resume` event tells when."""
        self._pool.call_once(requests.Resume(id=self.id))

    def time_left(self) -> float:
        """Seconds until the time limit: infinite without one, and 0 once the job is over."""
        info = self.info()
        if info.state in PENDING:
            raise RefusedError("the job has not started")
        if info.state is not RUN:
            return 0.0
        now = info.suspended_since or time.time()
        return max(0.0, info.expiration - now) if info.expiration else math.inf

    def jobspec(self, *, base: bool = False) -> dict[str, Any]:
        """With its updates, or with `base` as it was submitted."""
        return self._pool.call(requests.Document(id=self.id, key="jobspec", base=base))["document"]

    def resources(self, at: float | None = None) -> JobResources:
        """What it holds now, or held at that time. For an active job, a later time means now."""
        events = list(self.events())
        now = max(time.time(), events[-1].timestamp)
        if at is None or (at > now and events[-1].name != "clean"):
            at = now
        return held_at(events, at)

    def resource_history(
        self, *, follow: bool = False, timeout: float | None = None
    ) -> Iterator[JobResources]:
        """What it held after each change and each request to resize. `follow` awaits further."""
        return held_history(self.events(follow=follow, timeout=timeout))

    def resource_set(self, *, base: bool = False) -> dict[str, Any]:
        """R (RFC 20) with its updates, or with `base` as it was first granted."""
        return self._pool.call(requests.Document(id=self.id, key="R", base=base))["document"]

    def _resize(
        self, request: requests.Grow | requests.Shrink, wait: bool, timeout: float | None
    ) -> None:
        number = self._pool.call_once(request)["request"]
        if wait:
            await_answer(self.events(follow=True, timeout=timeout), number)

    def _is_caller(self) -> bool:
        """Whether this process is one of the job's own."""
        around = os.environ.get("FLUX_JOB_ID"), os.environ.get("FLUX_ENCLOSING_ID")
        return self.id.f58 in around or self.id.f58plain in around
