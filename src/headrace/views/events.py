"""An event of a job, in the words that every view uses."""

from headrace.model.job.eventlog import Event
from headrace.views.fields import compact


def details_of(event: Event) -> str:
    """Its context on one line."""
    context, summary = event.context or {}, None
    if event.name in ("alloc", "realloc"):  # in a few words, what R spells out
        summary = context.get("annotations", {}).get("sched", {}).get("resource_summary")
    return str(summary or " ".join(f"{key}={compact(value)}" for key, value in context.items()))
