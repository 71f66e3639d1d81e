"""How many more nodes the queue could use."""

import math
from itertools import islice

from headrace.core.core import Core
from headrace.model.resources.amount import counts_of

_MOST_JOBS_SEEN = 20_000  # enough to fill any cap, and quick to count


def nodes_wanted(core: Core, now: float) -> int:
    scheduler, sample = core.scheduler, core.registry.sample
    demand = 0.0
    lacks_a_pool = {}
    for job in (*core.prefetch.jobs.values(), *islice(core.allocation.eligible(), _MOST_JOBS_SEEN)):
        shape = core.queues.shape_of(job)
        if shape not in lacks_a_pool:
            lacks_a_pool[shape] = scheduler.shortage(shape) in scheduler.pools
        if lacks_a_pool[shape]:
            continue
        amount, _, nodes = shape.least
        if sample is None:  # one allocation has to show what its nodes are like
            return max(nodes, 1)
        pairs = zip(counts_of(amount), counts_of(sample), strict=True)
        shares = (need / have for need, have in pairs if have)
        usable = (scheduler.nodes_up() & scheduler.nodes_lasting(now, job.duration)).bit_count()
        demand += max(*shares, nodes if shape.exclusive or nodes > usable else 0)
    # Idle nodes may be part of what a wide job waits for, so they count against the demand.
    longest = max((job.duration for job in islice(core.allocation.eligible(), 100)), default=0)
    idle = scheduler.nodes_idle() & scheduler.nodes_lasting(now, longest)
    return max(0, math.ceil(demand) - idle.bit_count())
