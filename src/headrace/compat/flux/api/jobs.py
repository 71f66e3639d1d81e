"""Submits, signals and awaits single jobs."""

import errno
import math
import signal
import threading
import time
from functools import partial
from typing import Any, NamedTuple

from headrace.cli.console import read_id
from headrace.compat.flux.api.constants import ANY_JOB
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.jobspec import JobspecV1, checked
from headrace.compat.flux.api.listing import JobInfo
from headrace.compat.flux.api.refusals import as_os_errors, refuse_keywords
from headrace.compat.flux.api.reply import Reply
from headrace.errors import FormatError
from headrace.formats.jobid import ENCODINGS, JobID
from headrace.model.job import info
from headrace.model.job.outcome import describe_end
from headrace.model.job.urgency import DEFAULT, WAITABLE


class JobWaitResult(NamedTuple):
    jobid: JobID
    success: bool
    errstr: bytes


class JobOutput(NamedTuple):
    stdout: str
    stderr: str
    log: str


class SubmitFuture(Reply[JobID]):
    get_id = Reply.get


class JobWaitFuture(Reply[JobWaitResult]):
    get_status = Reply.get


class JobResultFuture(Reply[JobInfo]):
    get_info = Reply.get

    def get_dict(self) -> dict[str, Any]:
        return self.get().to_dict()


def submit_async(
    flux_handle: Flux,
    jobspec: JobspecV1 | str | bytes,
    urgency: int = DEFAULT,
    waitable: bool = False,
    *,
    novalidate: bool = False,
    **others: object,
) -> SubmitFuture:
    """`novalidate` only saves time in Flux, and every job is checked here."""
    switched_off = {key for key in ("debug", "pre_signed") if not others.get(key)}
    refuse_keywords("submit", dict.fromkeys(others.keys() - switched_off))
    send = partial(flux_handle.instance.submit, urgency=urgency, waitable=waitable)
    return SubmitFuture(flux_handle, lambda: send(checked(jobspec)).id)


def submit(flux_handle: Flux, jobspec: JobspecV1 | str | bytes, *args: Any, **kw: Any) -> JobID:
    return submit_async(flux_handle, jobspec, *args, **kw).get()


def cancel_async(flux_handle: Flux, jobid: int | str, reason: str | None = None) -> Reply[None]:
    return Reply(flux_handle, lambda: flux_handle.instance.job(jobid).cancel(reason or ""))


def cancel(flux_handle: Flux, jobid: int | str, reason: str | None = None) -> None:
    cancel_async(flux_handle, jobid, reason).get()


def kill_async(flux_handle: Flux, jobid: int | str, signum: int | None = None) -> Reply[None]:
    return Reply(
        flux_handle, lambda: flux_handle.instance.job(jobid).kill(signum or signal.SIGTERM)
    )


def kill(flux_handle: Flux, jobid: int | str, signum: int | None = None) -> None:
    kill_async(flux_handle, jobid, signum).get()


def result_async(flux_handle: Flux, jobid: int | str) -> JobResultFuture:
    reply = JobResultFuture(flux_handle)
    flux_handle.ends.add(JobID(jobid), lambda end: reply.settle(lambda: JobInfo(_raised(end))))
    return reply


def result(flux_handle: Flux, jobid: int | str) -> JobInfo:
    with as_os_errors():
        return JobInfo(flux_handle.instance.job(jobid).wait())


def wait_async(flux_handle: Flux, jobid: int | str = ANY_JOB) -> JobWaitFuture:
    """However many of these there are, they share two connections."""
    reply = JobWaitFuture(flux_handle)

    def take(_end: object = None) -> None:
        reply.settle(lambda: wait(flux_handle, jobid))

    def take_in_turn() -> None:
        with flux_handle.turn_to_reap:
            take()

    if jobid == ANY_JOB:
        threading.Thread(target=take_in_turn, daemon=True).start()
    elif _is_waitable(flux_handle, jobid):
        flux_handle.ends.add(JobID(jobid), take)
    else:
        take()
    return reply


def wait(flux_handle: Flux, jobid: int | str = ANY_JOB) -> JobWaitResult:
    with as_os_errors():
        job = flux_handle.instance.reap(None if jobid == ANY_JOB else jobid)
    if job is None and jobid == ANY_JOB:
        raise OSError(errno.ECHILD, "there are no more waitable jobs")
    if job is None:
        raise OSError(errno.ECHILD, "the job is not waitable, or its result has been taken")
    why = "" if job.success else describe_end(job.exception, job.waitstatus)
    return JobWaitResult(job.id, bool(job.success), why.encode(errors="replace"))


def job_output(flux_handle: Flux, jobid: int | str, nowait: bool = False) -> JobOutput:
    with as_os_errors():
        job = flux_handle.instance.job(jobid)
        if not nowait:
            job.wait()
        return JobOutput(job.output("stdout"), job.output("stderr"), "")


def timeleft(flux_handle: Flux | None = None) -> float:
    """Of the surrounding job, or else of the instance."""
    instance = (flux_handle or Flux()).instance
    try:
        job_id = read_id("self")
    except FormatError:
        return float(max(0, (instance.uptime()["expiration"] or math.inf) - time.time()))
    with as_os_errors():
        return instance.job(job_id).time_left()


def id_encode(jobid: int, encoding: str = "f58") -> str:
    if encoding not in ENCODINGS:
        raise OSError(errno.EINVAL, f"{encoding!r} is no encoding; known: {', '.join(ENCODINGS)}")
    return str(getattr(JobID(jobid), encoding))


def _is_waitable(flux_handle: Flux, jobid: int | str) -> bool:
    try:
        with as_os_errors():
            submitted = next(flux_handle.instance.job(jobid).events())
    except OSError:
        return False
    return bool((submitted.context or {}).get("flags", 0) & WAITABLE)


def _raised(end: info.JobInfo | Exception) -> info.JobInfo:
    if isinstance(end, Exception):
        raise end
    return end
