"""The future of one call, and how the end of its job settles it."""

import contextlib
import io
import threading
from concurrent.futures import Future, InvalidStateError
from typing import Any

from headrace.client.executor.outcome import CallError, Outcome, read_outcomes, unpickle
from headrace.client.instance import Instance
from headrace.client.job import Job
from headrace.errors import RefusedError
from headrace.model.job.explanation import OUTPUT_LOST
from headrace.model.job.info import JobInfo
from headrace.model.job.states import PENDING, Result
from headrace.model.jobspec.calls import is_call

_LAST_BYTES = 2000


class RemoteTraceback(Exception):  # noqa: N818
    """The `__cause__` of what a call raised, so that Python prints where that happened."""


class CallFuture(Future[Any]):
    """Stays pending until its job has ended. Whether that runs is asked of the manager."""

    def __init__(self, instance: Instance, job: Job) -> None:
        super().__init__()
        self.instance = instance
        self.job = job
        self._told_of_cancel = threading.Lock()

    def running(self) -> bool:
        return not self.done() and self.job.info().state not in PENDING

    def cancel(self) -> bool:
        if self.done() or self.running():
            return self.cancelled()
        try:
            self.job.cancel()
        except RefusedError:  # it has just ended
            return self.cancelled()
        return self._mark_cancelled()

    def settle(self, ending: JobInfo | Exception, outcome: Outcome | None) -> None:
        """`outcome` is that of task 0, if it has been read already."""
        if isinstance(ending, JobInfo) and ending.result is Result.CANCELED:
            self._mark_cancelled()
            return
        with contextlib.suppress(InvalidStateError):  # it was canceled as it ended
            try:
                if isinstance(ending, Exception):
                    raise ending
                result = self._result_from(ending, outcome)
            except BaseException as error:
                self.set_exception(error.with_traceback(None))
            else:
                self.set_result(result)

    def _mark_cancelled(self) -> bool:
        if not super().cancel():
            return False
        if self._told_of_cancel.acquire(blocking=False):
            self.set_running_or_notify_cancel()  # wakes `wait`, and may be called only once
        return True

    def _result_from(self, info: JobInfo, outcome: Outcome | None) -> Any:
        if not info.success:
            raise self._failure(info)
        outcome = outcome or read_outcomes(self.job, info.attempt).get(0)
        if outcome is None and (lost := info.memo.get(OUTPUT_LOST)):
            raise CallError(f"the result of {info.id} ({info.name}) is gone: {lost}")
        if outcome is None:
            raise _with_last_words(
                f"{info.id} ({info.name}) exited before its call returned", self.job
            )
        return _loaded(outcome, self.job)

    def _failure(self, info: JobInfo) -> BaseException:
        error = None
        with contextlib.suppress(RefusedError):  # the cause may have been purged
            job = self.instance.job(info.root_cause or info.id)
            cause = job.info()
            # Unpickling runs code, so it is only for what a call of this user's has written.
            if cause.result is Result.FAILED and cause.userid == info.userid and runs_call(job):
                error = _raised_in(job, cause)
        return _with_last_words(self.job.why(), self.job) if error is None else error


def runs_call(job: Job) -> bool:
    return is_call(job.jobspec()["attributes"].get("system", {}))


def _raised_in(job: Job, info: JobInfo) -> BaseException | None:
    for outcome in read_outcomes(job, info.attempt).values():
        if outcome.traceback is not None:
            error: BaseException = _loaded(outcome, job)
            place = f"in job {info.id} ({info.name}) on {info.nodelist}"
            error.__cause__ = RemoteTraceback(f"{place}\n{outcome.traceback.rstrip()}")
            return error
    return None


def _loaded(outcome: Outcome, job: Job) -> Any:
    try:
        return unpickle(io.BytesIO(outcome.pickled))
    except Exception as error:
        kind = "result" if outcome.traceback is None else "exception"
        failure = CallError(f"the {kind} of {job.id} cannot be unpickled here: {error!r}")
        if outcome.traceback is None:
            raise failure from error
        return failure


def _with_last_words(message: str, job: Job) -> CallError:
    error = CallError(message)
    chunks = job.chunks(tail_bytes=_LAST_BYTES)
    if printed := b"".join(c.data for c in chunks if c.stream == "stderr")[-_LAST_BYTES:]:
        error.add_note(f"It last printed:\n{printed.decode(errors='replace').rstrip()}")
    return error
