"""How many more nodes the queue could use."""

import math
from itertools import islice

from headrace.core.core import Core

_MOST_JOBS_SEEN = 20_000  # enough to fill any cap, and quick to count


def nodes_wanted(core: Core, now: float) -> int:
    scheduler, sample = core.scheduler, core.registry.sample
    inventory = scheduler.inventory
    demand = 0.0
    lacks_a_pool = {}
    for job in (*core.prefetch.jobs.values(), *islice(core.allocation.eligible(), _MOST_JOBS_SEEN)):
        shape = core.queues.shape_of(job)
        if shape not in lacks_a_pool:
            lacks_a_pool[shape] = scheduler.shortage(shape) in inventory.pools
        if lacks_a_pool[shape]:
            continue
        cores, gpus, memory, nodes = shape.least
        if sample is None:  # one allocation has to show what its nodes are like
            return max(nodes, 1)
        shares = (
            need / have for need, have in zip((cores, gpus, memory), sample, strict=True) if have
        )
        usable = (inventory.up & inventory.lasting(now, job.duration)).bit_count()
        demand += max(*shares, nodes if shape.exclusive or nodes > usable else 0)
    # Idle nodes that a job is only waiting to join with others need not be asked for again.
    idle = scheduler.plan.room.idle & inventory.up
    longest = max((job.duration for job in islice(core.allocation.eligible(), 100)), default=0)
    return max(0, math.ceil(demand) - (idle & inventory.lasting(now, longest)).bit_count())
