"""Refuses a growth after which the job would be larger than a submit may ask for."""

from collections import Counter
from dataclasses import replace

from headrace.core.elastic.sizes import shape_asked, units_of
from headrace.core.job import Job
from headrace.core.queue.queues import Queues
from headrace.core.users.limits import UserLimits
from headrace.errors import RefusedError
from headrace.formats.count import Count
from headrace.formats.text import plural
from headrace.model.job.events import GrowRequest
from headrace.model.resources.amount import CORES, GPUS, Amount
from headrace.model.resources.grouping import ANYWHERE
from headrace.model.resources.rset import sorted_pools
from headrace.model.resources.shape import Part, Shape, Slot


class Bounds:
    def __init__(self, queues: Queues, limits: UserLimits | None) -> None:
        self._queues, self._limits = queues, limits

    def check(self, job: Job, request: GrowRequest) -> None:
        queues, rules = self._queues, self._queues.of(job)
        shape = shape_asked(job, request)
        if shape.pools:
            pools = Counter(dict(job.current.pools)) + Counter(dict(shape.pools))
            queues.check_pools(sorted_pools(pools))
        if not request.count:
            return
        totals = self._totals(job, shape, request.same_nodes)
        queues.check_counts(totals, rules, with_least=False)
        if self._limits:
            self._limits.check_totals(totals, rules)
        self._check_nodes(job, request, replace(shape, pools=()))

    def _totals(self, job: Job, shape: Shape, same_nodes: bool) -> dict[str, float]:
        """What it holds and what it asks for, counted as they are for a submit."""
        rules, held = self._queues.of(job), job.current.holding.nodes
        more = self._queues.least_of(replace(shape, requirement=job.shape.requirement), rules)
        cores = sum(len(node.cores) for node in held) + int(more["ncores"])
        gpus = round(sum(node.ngpus for node in held) + more["ngpus"], 4)
        if shape.least.nodes or same_nodes:
            nodes: float = len(held) + (0 if same_nodes else shape.least.nodes)
        else:
            packed = _slots(cores, CORES.of(1), job.shape.requirement)
            named = len(held) if job.shape.least.nodes else 0
            nodes = max(self._queues.least_of(packed, rules)["nnodes"], named)
        return {"nnodes": nodes, "ncores": cores, "ngpus": int(gpus) if gpus % 1 == 0 else gpus}

    def _check_nodes(self, job: Job, request: GrowRequest, shape: Shape) -> None:
        """The ranks that a growth is kept to, or kept from, are no words of the user's."""
        queues, rules, own = self._queues, self._queues.of(job), job.shape
        if request.shape:
            queues.check_fit(replace(shape, requirement=own.requirement), rules, 0)
        else:
            size = len(units_of(job)) + request.count
            whole = own.smallest.sized(Count(size, size)).beside(job.current.on_rank)
            queues.check_fit(replace(whole, pools=()), rules, 0)
        held = sum((node.amount for node in job.current.holding.nodes), shape.least.amount)
        where = shape.requirement if request.same_nodes else own.requirement
        together = [
            _slots(n, kind.of(1), where) for kind in (CORES, GPUS) if (n := kind.count(held))
        ]
        for needed in () if request.same_nodes else together:
            queues.check_fit(needed, rules, 0)
        if any(queues.why_never(needed, rules, 0) for needed in (shape, *together)):
            nodes = plural(len(job.current.on_rank), "node")
            if request.same_nodes:
                raise RefusedError(f"that can never fit on the job's {nodes}; omit --same-nodes")
            raise RefusedError(f"that can never fit beside the {nodes} that the job has")


def _slots(count: int, each: Amount, requirement: str) -> Shape:
    part = Part(None, (Slot("task", Count(count, count), each),))
    return Shape((part,), requirement=requirement, grouping=ANYWHERE._replace(span=True))
