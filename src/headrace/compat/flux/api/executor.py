"""`flux.job.FluxExecutor`: submits jobs, and follows them all with one thread."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from headrace.client.follow.cursors import journal_entry
from headrace.client.instance import pool_of
from headrace.compat.flux.api import jobs
from headrace.compat.flux.api.future import MAIN_EVENTS, FluxExecutorFuture
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.jobspec import JobspecV1
from headrace.compat.flux.api.refusals import Partial, as_os_errors, refuse_keywords
from headrace.formats.jobid import JobID
from headrace.protocol import replies, requests


class FluxExecutor(Partial):
    EVENTS = MAIN_EVENTS

    def __init__(
        self,
        threads: int = 1,
        thread_name_prefix: str = "",
        poll_interval: float = 0.1,
        handle_args: Iterable[Any] = (),
        handle_kwargs: Mapping[str, Any] | None = None,
        **others: object,
    ) -> None:
        """`threads` and `poll_interval` have nothing to tune: one thread waits on the journal."""
        refuse_keywords("FluxExecutor", others)
        self._handle = Flux(*handle_args, **(handle_kwargs or {}))
        self._instance = self._handle.instance
        self._thread_name = f"{thread_name_prefix or 'FluxExecutor'}-journal"
        # Held from a job's submit until it is in `_active`, so that none of its events is missed.
        self._lock = threading.Lock()
        self._active: dict[JobID, list[FluxExecutorFuture]] = {}
        self._follower: threading.Thread | None = None
        self._is_following = False
        self._is_shut_down = False
        self._cursor = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def submit(
        self, jobspec: JobspecV1 | str | bytes, *args: Any, **options: Any
    ) -> FluxExecutorFuture:
        """Takes what `flux.job.submit` takes after its handle. A refusal goes to the future."""
        with self._lock:
            self._prepare()
            try:
                job_id = jobs.submit(self._handle, jobspec, *args, **options)
            except (OSError, ValueError) as error:
                return FluxExecutorFuture(error)
            return self._track(job_id)

    def attach(self, jobid: int | str) -> FluxExecutorFuture:
        job = self._instance.job(jobid)
        with self._lock:
            self._prepare()
            try:
                with as_os_errors():
                    info, eventlog = job.info(), list(job.events())
            except OSError as error:
                return FluxExecutorFuture(error)
            future = FluxExecutorFuture(job.id) if info.result else self._track(job.id)
        future.catch_up(eventlog)
        if info.result:
            future.settle(info)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` finds nothing to cancel, since no future waits to be submitted."""
        with self._lock:
            self._is_shut_down = True
        if wait and self._follower is not threading.current_thread():
            if self._follower:
                self._follower.join()
            self._instance.close()

    def _prepare(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not self._is_following:
            self._cursor = self._read_journal(wait=False)["last"]

    def _track(self, job_id: JobID) -> FluxExecutorFuture:
        self._active.setdefault(job_id, []).append(future := FluxExecutorFuture(job_id))
        if not self._is_following:
            self._is_following = True
            # A daemon, because Snakemake and PSI/J never shut their executors down.
            self._follower = threading.Thread(
                target=self._follow, name=self._thread_name, daemon=True
            )
            self._follower.start()
        return future

    def _read_journal(self, wait: bool) -> replies.Journal:
        return pool_of(self._instance).call(
            requests.Journal(after=self._cursor, horizon=None, wait=wait)
        )

    def _follow(self) -> None:
        horizon = None
        try:
            while self._should_follow():
                page = self._read_journal(wait=True)
                changed = dict.fromkeys(journal_entry(entry).id for entry in page["entries"])
                with self._lock:
                    # A purge may have removed events before we read them, so check every job.
                    purged = page["horizon"] > self._cursor and page["horizon"] != horizon
                    ids = [n for n in (self._active if purged else changed) if n in self._active]
                self._cursor, horizon = page["cursor"], page["horizon"]
                for job_id in ids:
                    self._refresh(job_id)
        except Exception as error:  # nobody may be left waiting for an instance that is gone
            with self._lock:
                lost, self._active, self._is_following = self._active, {}, False
            for future in (future for same in lost.values() for future in same):
                future.set_exception(error)

    def _should_follow(self) -> bool:
        with self._lock:
            self._is_following = bool(self._active)
            return self._is_following

    def _refresh(self, job_id: JobID) -> None:
        job = self._instance.job(job_id)
        try:
            with as_os_errors():
                eventlog = list(job.events())
                ended = any(event.name == "clean" for event in eventlog)
                info = job.info() if ended else None
        except FileNotFoundError as purged:
            for future in self._futures_of(job_id, forget=True):
                future.set_exception(purged)
            return
        for future in self._futures_of(job_id, forget=ended):
            future.catch_up(eventlog)
            if info:
                future.settle(info)

    def _futures_of(self, job_id: JobID, forget: bool) -> list[FluxExecutorFuture]:
        with self._lock:
            return self._active.pop(job_id) if forget else list(self._active[job_id])
