"""The public `Executor`."""

import concurrent.futures
import contextlib
import copy
import io
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar, Unpack

from headrace.client.executor.future import CallFuture, runs_call
from headrace.client.executor.outcome import Outcome, call_each, decode, with_reruns
from headrace.client.executor.packing import check_options, name_of, new_interpreter, pack_call
from headrace.client.follow.end_callbacks import EndCallbacks
from headrace.client.instance import Instance, connect, pool_of
from headrace.client.job import Job
from headrace.client.jobspec.jobspec import Jobspec
from headrace.client.jobspec.options import JobOptions
from headrace.errors import HeadraceError, RefusedError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo
from headrace.protocol import requests

T = TypeVar("T")

_GATHER_SECONDS = 0.02  # `map` submits together the calls that it packs in this time


class Executor(concurrent.futures.Executor):
    """Runs each Python call as a job, forked from a warm interpreter. Threads may share it."""

    def __init__(
        self,
        instance: Instance | None = None,
        *,
        preload: Iterable[str] = (),
        **options: Unpack[JobOptions],
    ) -> None:
        """By default on the instance that commands use. The options hold for every call.

        `preload` names modules to import once in each interpreter, and not in each call.
        """
        if not isinstance(instance, Instance | None):
            raise TypeError(f"an Executor takes an Instance or None, not {instance!r}")
        check_options(options)
        self._options = options
        self._interpreter = new_interpreter(preload)
        self._calls = _Calls(instance)

    def with_options(self, **options: Unpack[JobOptions]) -> Self:
        """The same executor, with these options laid over its own. They shut down together."""
        variant = copy.copy(self)
        variant._options = self._options | options
        check_options(variant._options)
        return variant

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Returns once the job is on disk.

        A future anywhere among the arguments is replaced by its result, and the job depends on it.
        """
        return self._calls.add([self._pack(fn, args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """As the built-in `map`, with a job for every `chunksize` calls."""
        if chunksize < 1:
            raise ValueError(f"chunksize must be 1 or more, not {chunksize!r}")
        rows = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(rows, chunksize)), [])
        named = self.with_options(name=self._options.get("name") or name_of(fn))
        deadline = None if timeout is None else time.monotonic() + timeout
        futures: list[CallFuture] = []
        for batch in _gathered(named._pack(call_each, ((fn, chunk),), {}) for chunk in chunks):
            futures += self._calls.add(batch)
        return _results(futures[::-1], deadline)

    def job(self, future: Future[Any]) -> Job:
        """The job behind a future: to read what it printed, or to cancel it while it runs."""
        if not isinstance(future, CallFuture):
            raise TypeError(f"{future!r} is not a future of a headrace.Executor")
        return future.job

    def attach(self, job: Job | int | str) -> Future[Any]:
        """The future of the call that this job makes or made, from any process of the same user.

        For a job that has been rerun, it is that of the latest rerun. Raises RefusedError if the
        job is no call, and UnknownJobError if it has been purged.
        """
        return self._calls.attach(job)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The instance stays up."""
        self._calls.close(wait, cancel_futures)

    def _pack(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Jobspec:
        return pack_call(fn, args, kwargs, self._options, self._interpreter, self._calls.job_of)


class _Calls:
    """What an executor shares with its variants."""

    def __init__(self, instance: Instance | None) -> None:
        self._is_connected_here = instance is None
        self._instance = instance or connect()
        self._endings = EndCallbacks(
            pool_of(self._instance).address, daemon=False, before=self._read_outcomes
        )
        self._outcomes: dict[int, Outcome | None] = {}  # of the jobs that have just ended
        self._lock = threading.Lock()
        self._unsettled: dict[CallFuture, None] = {}
        self._closed = False

    def job_of(self, future: Future[Any]) -> JobID | None:
        if isinstance(future, CallFuture) and (
            future.instance is self._instance or future.instance.uri == self._instance.uri
        ):
            return future.job.id
        return None

    def add(self, jobspecs: list[Jobspec]) -> list[CallFuture]:
        with self._lock:
            self._require_open()
            return [self._watch(job) for job in self._instance.submit_many(jobspecs)]

    def attach(self, reference: Job | int | str) -> CallFuture:
        with self._lock:
            self._require_open()
            job = self._instance.job(reference)
            try:
                latest = with_reruns(self._instance, job.id)[-1]
            except UnknownJobError:
                gone = "if it was purged, its result went with it"
                raise UnknownJobError(f"{job.id}: no such job; {gone}") from None
            if latest.userid != os.geteuid():  # unpickling its result would run that user's code
                raise RefusedError(f"{job.id} is another user's job")
            if not runs_call(job):
                raise RefusedError(f"{job.id} is not a call of an Executor; Job.wait awaits it")
            return self._watch(self._instance.job(latest.id))

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _watch(self, job: Job) -> CallFuture:
        future = CallFuture(self._instance, job)
        self._unsettled[future] = None
        self._endings.add(job.id, partial(self._settle, future))
        return future

    def _read_outcomes(self, ended: list[JobInfo]) -> None:
        """The small ones, in one request. Any other is read by its future."""
        attempts = {int(info.id): info.attempt for info in ended if info.success}
        if len(attempts) < 2:
            return
        with contextlib.suppress(HeadraceError):
            reply = pool_of(self._instance).call(requests.LastChunks(ids=list(attempts)))
            payload = io.BytesIO(reply.get("payload", b""))
            for job_id, attempt, size in reply["chunks"]:
                outcome = decode(payload.read(size))
                self._outcomes[job_id] = outcome if attempt == attempts[job_id] else None

    def _settle(self, future: CallFuture, ending: JobInfo | Exception) -> None:
        future.settle(ending, self._outcomes.pop(future.job.id, None))
        del self._unsettled[future]  # without the lock, which a submit holds while it waits
        if self._closed:
            self._let_go()

    def close(self, wait: bool, cancel: bool) -> None:
        with self._lock:
            self._closed = True
            unsettled = list(self._unsettled)
        if cancel:
            # The latest first, so that each is canceled before one that it needs could fail it.
            for future in reversed(unsettled):
                future.cancel()
        if wait:
            self._endings.join()
        self._let_go()

    def _let_go(self) -> None:
        if self._is_connected_here and self._closed and not self._unsettled:
            pool_of(self._instance).close()


def _gathered(jobspecs: Iterable[Jobspec]) -> Iterator[list[Jobspec]]:
    """The first comes alone, so that its interpreter starts while the others are packed."""
    batch, due = [], 0.0
    for jobspec in jobspecs:
        batch.append(jobspec)
        if time.monotonic() >= due:
            yield batch
            batch, due = [], time.monotonic() + _GATHER_SECONDS
    if batch:
        yield batch


def _results(latest_first: list[CallFuture], deadline: float | None) -> Iterator[Any]:
    try:
        while latest_first:
            chunk = latest_first[-1].result(deadline and deadline - time.monotonic())
            latest_first.pop()
            yield from chunk
    finally:
        for future in latest_first:
            future.cancel()
