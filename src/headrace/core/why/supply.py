"""Which providers a queued job waits for, and how they are doing."""

from headrace.config.providers import UNNAMED
from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.queue.demand import first_supplied, providers_for
from headrace.core.queue.reasons import Reason
from headrace.formats.text import plural

_LACKS_NODES = ("no-nodes", "allocation-ends", "node-down", "node-drained")


def awaited_providers(core: Core, job: Job, reason: Reason) -> dict[str, str]:
    """A phrase for each, by name. If the job only waits its turn, just what is under way counts."""
    providers, lacks_nodes = core.registry.providers, reason.kind in _LACKS_NODES
    if not (providers.offers and (lacks_nodes or reason.in_turn)):
        return {}
    shapes, phrases = core.queues.shapes_of(job), dict[str, str]()
    shape = first_supplied(core, shapes, job.duration) or shapes[0]
    limit = shape.limit_or(job.duration)
    fixed = (o for o in providers.offers if not (o.order_nodes or o.why_never(shape, limit)))
    for offer in (*providers_for(core, shape, limit), *fixed):
        status = providers.status[offer.name]
        if status.problem:
            state = f"fails: {status.problem}"
        elif status.queued:
            state = f"has {plural(status.queued, 'allocation')} queued"
        elif lacks_nodes and offer.order_nodes and not phrases:
            state = "is asked for nodes"
        else:
            continue
        who = f"provider {offer.name}" if offer.name else "the provider"
        phrases[offer.name or UNNAMED] = f"{who} {state}"
    return phrases
