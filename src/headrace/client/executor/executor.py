"""The public `Executor`."""

import concurrent.futures
import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, Self, TypeVar, Unpack

from headrace.client.executor.future import CallFuture
from headrace.client.executor.packing import check_options, name_of, pack_call
from headrace.client.follow.end_callbacks import EndCallbacks
from headrace.client.instance import Instance, connect, pool_of
from headrace.client.job import Job
from headrace.client.jobspec.jobspec import Jobspec
from headrace.client.jobspec.options import JobOptions
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo

T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each Python call as a job, in a new interpreter. Threads may share it."""

    def __init__(self, instance: Instance | None = None, **options: Unpack[JobOptions]) -> None:
        """By default on the instance that commands use. The options hold for every call."""
        if not isinstance(instance, Instance | None):
            raise TypeError(f"an Executor takes an Instance or None, not {instance!r}")
        check_options(options)
        self._options = options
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
        return self._calls.add(pack_call(fn, args, kwargs, self._options, self._calls.job_of))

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
        results = concurrent.futures.Executor.map(
            named, _call_each, ((fn, chunk) for chunk in chunks), timeout=timeout
        )
        return (result for chunk in results for result in chunk)

    def job(self, future: Future[Any]) -> Job:
        """The job behind a future: to read what it printed, or to cancel it while it runs."""
        if not isinstance(future, CallFuture):
            raise TypeError(f"{future!r} is not a future of a headrace.Executor")
        return future.job

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The instance stays up."""
        self._calls.close(wait, cancel_futures)


class _Calls:
    """What an executor shares with its variants."""

    def __init__(self, instance: Instance | None) -> None:
        self._is_connected_here = instance is None
        self._instance = instance or connect()
        self._endings = EndCallbacks(pool_of(self._instance).address, daemon=False)
        self._lock = threading.Lock()
        self._unsettled: dict[CallFuture, None] = {}
        self._closed = False

    def job_of(self, future: Future[Any]) -> JobID | None:
        if isinstance(future, CallFuture) and (
            future.instance is self._instance or future.instance.uri == self._instance.uri
        ):
            return future.job.id
        return None

    def add(self, jobspec: Jobspec) -> CallFuture:
        def settle(ending: JobInfo | Exception) -> None:
            future.settle(ending)
            with self._lock:
                del self._unsettled[future]
            self._let_go()

        with self._lock:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            future = CallFuture(self._instance, self._instance.submit(jobspec))
            self._unsettled[future] = None
            self._endings.add(future.job.id, settle)
        return future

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


def _call_each(work: tuple[Callable[..., T], list[tuple[Any, ...]]]) -> list[T]:
    function, rows = work
    return [function(*row) for row in rows]
