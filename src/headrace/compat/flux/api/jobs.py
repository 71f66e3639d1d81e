"""Submits and cancels single jobs."""

from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.jobspec import JobspecV1, checked
from headrace.compat.flux.api.refusals import as_os_errors, refuse_keywords
from headrace.compat.flux.api.reply import Reply
from headrace.formats.jobid import JobID
from headrace.model.job.urgency import DEFAULT


def submit(
    flux_handle: Flux,
    jobspec: JobspecV1 | str | bytes,
    urgency: int = DEFAULT,
    waitable: bool = False,
    **others: object,
) -> JobID:
    refuse_keywords("submit", others)
    with as_os_errors():
        return flux_handle.instance.submit(checked(jobspec), urgency=urgency, waitable=waitable).id


def cancel_async(flux_handle: Flux, jobid: int | str, reason: str | None = None) -> Reply[None]:
    return Reply(lambda: flux_handle.instance.job(jobid).cancel(reason or ""))


def cancel(flux_handle: Flux, jobid: int | str, reason: str | None = None) -> None:
    cancel_async(flux_handle, jobid, reason).get()
