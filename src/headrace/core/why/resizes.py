"""What a running job waits for to change its size, and what it has only for a while."""

from collections.abc import Mapping

from headrace.core.elastic.sizes import shape_asked, units_of, units_of_term
from headrace.core.job import Job
from headrace.core.why.inquiry import Inquiry
from headrace.formats import duration
from headrace.formats.text import plural
from headrace.model.job.events import GrowRequest

_TERMS_NAMED = 3


def describe_resizes(inquiry: Inquiry, job: Job) -> str:
    attempt, text = job.current, ""
    noun = "node" if job.shape.parts[0].nodes else "slot"
    if job.template.elasticity.malleable:
        text += _share(job, noun)
    if shrink := attempt.resizing.shrinking:
        text += f"; it is shrinking by {shrink.count}, and waits for the program to give them up"
    if growth := attempt.resizing.wanted:
        text += f"; it is growing by {_amounts(growth.count and str(growth.count), growth.pools)}"
        text += f", and waits for {_obstacle(inquiry, job, growth)}"
        if growth.timeout is not None:
            text += f", for another {_left(inquiry, growth.gives_up_at)} at most"
    for request, term in sorted(attempt.terms.items(), key=lambda t: t[1].until)[:_TERMS_NAMED]:
        count = len(units_of_term(job, request))
        if owed := _amounts(count and plural(count, noun), term.pools):
            text += f"; it gives back {owed} in {_left(inquiry, term.until)}"
    return text


def _share(job: Job, noun: str) -> str:
    size, weight = len(units_of(job)), job.template.elasticity.weight
    lent = size - job.shape.parts[0].size.minimum
    loan = f"{lent} on loan" if lent > 0 else "its minimum"
    return f"; it is malleable with weight {weight:g}, and holds {plural(size, noun)} ({loan})"


def _obstacle(inquiry: Inquiry, job: Job, growth: GrowRequest) -> str:
    if job.current.resizing.shrinking:
        return "that shrink"
    limits = inquiry.core.users.limits
    if limits and (excess := limits.excess(job)):
        return "its user's other jobs: it " + limits.describe(job, excess)
    for name, units in shape_asked(job, growth).pools:
        if units > (free := inquiry.core.scheduler.free_units(name)):
            return f"{name}, of which {free or 'none'} {'is' if free < 2 else 'are'} free"
    return "resources"


def _amounts(size: str | int, pools: Mapping[str, int] | None) -> str:
    named = [f"{units} of {name}" for name, units in (pools or {}).items()]
    return " and ".join([str(size), *named] if size else named)


def _left(inquiry: Inquiry, time: float) -> str:
    return duration.encode(max(0, time - inquiry.now))
