"""Named queues (RFC 33): their defaults, limits and nodes, and whether each takes and starts jobs.

Where the configuration names no queue there is one for all, and a job's queue is only a label.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, reduce
from operator import or_

from headrace.config.queue_rules import QueueRules, resolve_queues
from headrace.config.settings import Config
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.template import Template
from headrace.errors import RefusedError
from headrace.formats import duration
from headrace.formats.text import plural
from headrace.formats.tree import Tree
from headrace.model.job.suggestions import LEAST_SECONDS
from headrace.model.jobspec.updates import DURATION_PATH, QUEUE_PATH
from headrace.model.resources.amount import CORES, GPUS, greater, lesser
from headrace.model.resources.requirement import both
from headrace.model.resources.rset import Pools
from headrace.model.resources.shape import Shape
from headrace.sched.prospects import for_each_request
from headrace.sched.scheduler import Scheduler

_NOUNS = {"nnodes": "node", "ncores": "core", "ngpus": "GPU"}


class Queues:
    def __init__(
        self, ledger: Ledger, config: Config, scheduler: Scheduler, metadata: Tree
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self.rules = resolve_queues(config.policy, config.queues)
        self.named = "" not in self.rules
        self._default = next((rules for rules in self.rules.values() if rules.is_default), None)
        # Names of queues, each with the reason that was given.
        self.disabled: dict[str, str] = dict(metadata.get("disabled", {}))
        self.stopped: dict[str, str] = dict(metadata.get("stopped", {}))
        self.disk_full = False  # which stops them all
        self.shape_in = lru_cache(maxsize=1024)(self._shape_in)

    def of(self, job: Job) -> QueueRules:
        return self.in_effect_for(job.queue)

    def in_effect_for(self, name: str | None) -> QueueRules:
        """A job whose queue is no longer configured counts as one of the default queue's."""
        return self.rules.get(name or "") or self._default or QueueRules()

    def shapes_of(self, job: Job) -> list[Shape]:
        return [self.shape_in(shape, self.of(job).name) for shape in job.shapes]

    def nodes_for(self, job: Job) -> int:
        """Those that any of its equivalent requests could use."""
        return reduce(or_, map(self._scheduler.nodes_usable, self.shapes_of(job)))

    def find(self, name: str | None) -> QueueRules:
        rules = self.rules.get(name) if name and self.named else self._default
        if rules is None:
            problem = f"there is no queue {name!r}" if name else "there is no default queue"
            raise RefusedError(f"{problem}; give --queue with one of {', '.join(self.rules)}")
        return rules

    def stopper_of(self, rules: QueueRules) -> str | None:
        """The name of the queue or of its parent, if that is stopped."""
        if rules.name in self.stopped:
            return rules.name
        return rules.parent if rules.parent and rules.parent in self.stopped else None

    def defaults_for(self, template: Template) -> Tree:
        """The updates that a new job gets from its queue."""
        rules = self.find(template.queue)
        updates: Tree = {QUEUE_PATH: rules.name} if rules.name and not template.queue else {}
        if rules.default_duration and not (template.duration or DURATION_PATH in template.auto):
            updates[DURATION_PATH] = rules.default_duration
        return updates

    def check(self, shape: Shape, rules: QueueRules, seconds: float, entering: bool = True) -> None:
        """Refuses what the queue does not take."""
        if entering:
            self.require_enabled(rules)
        if rules.max_duration and not 0 < seconds <= rules.max_duration:
            asked = f"not {duration.encode(seconds)}" if seconds else "so give -t"
            limit = duration.encode(rules.max_duration)
            raise RefusedError(f"{called(rules.name)} allows {limit} at most, {asked}")
        if rules.least or rules.most:
            self.check_counts(self.least_of(shape, rules), rules)

    def check_counts(
        self, counts: dict[str, float], rules: QueueRules, with_least: bool = True
    ) -> None:
        least = rules.least if with_least else {}
        for key, count in counts.items():
            for bounds, word, sign in ((rules.most, "most", 1), (least, "least", -1)):
                # A share meets a minimum of one GPU, which is there to keep other jobs out.
                if key in bounds and sign * math.ceil(count) > sign * bounds[key]:
                    allowed = f"{plural(bounds[key], _NOUNS[key])} at {word}"
                    raise RefusedError(f"{called(rules.name)} allows {allowed}, not {count}")

    def check_all(
        self, shapes: tuple[Shape, ...], rules: QueueRules, seconds: float, entering: bool = True
    ) -> None:
        """The queue must take each of a job's equivalent requests, and the nodes one of them."""
        for number, shape in enumerate(shapes):
            try:
                self.check(shape, rules, shape.limit_or(seconds), entering)
                # An unknown level is a typing error, which another request must not hide.
                if entering and shapes[1:] and (lack := self._scheduler.lack_of_levels(shape)):
                    raise RefusedError(never_fits(lack, rules))
            except RefusedError as error:
                raise RefusedError(f"alternative {number}: " * bool(number) + str(error)) from None
        reasons = []
        for shape in shapes:
            if not (reason := self.why_never(shape, rules, shape.limit_or(seconds))):
                return
            reasons.append(reason)
        raise RefusedError(never_fits(for_each_request(reasons), rules))

    def check_pools(self, pools: Pools) -> None:
        if reason := self._scheduler.lack_of_pools(Shape((), pools)):
            raise RefusedError(never_fits(reason, QueueRules()))

    def check_fit(self, shape: Shape, rules: QueueRules, seconds: float) -> None:
        if reason := self.why_never(shape, rules, seconds):
            raise RefusedError(never_fits(reason, rules))

    def why_never(self, shape: Shape, rules: QueueRules, seconds: float) -> str | None:
        shape = self.shape_in(shape, rules.name)
        return self._scheduler.why_never(shape, seconds, self._ledger.now, queued=False)

    def require_enabled(self, rules: QueueRules) -> None:
        if (reason := self.disabled.get(rules.name)) is not None:
            raise RefusedError(f"{called(rules.name)} is disabled" + (reason and f": {reason}"))

    def select(self, names: Iterable[str] | None) -> list[str]:
        """None is all of them."""
        for name in names or ():
            if name not in self.rules:
                known = ", ".join(self.rules) or "none by name; leave the name out"
                raise RefusedError(f"there is no queue {name!r}; there are {known}")
        return list(self.rules if names is None else names)

    def switch(self, states: dict[str, str], names: list[str], reason: str | None) -> None:
        """Puts queues into `disabled` or `stopped`, or with no reason takes them out."""
        for name in names:
            if reason is None:
                states.pop(name, None)
            else:
                states[name] = reason
        self._ledger.step.metadata["queues"] = {"disabled": self.disabled, "stopped": self.stopped}

    def _shape_in(self, shape: Shape, queue: str) -> Shape:
        """Confined to the queue's nodes, and with no range that reaches past its limits."""
        rules = self.rules.get(queue, QueueRules())
        shape = replace(shape, requirement=both(shape.requirement, rules.requirement))
        if not shape.parts or (size := shape.parts[0].size).fixed:
            return shape
        for key, count in self.least_of(shape, rules).items():
            if key in rules.most and count:
                most = max(int(round(rules.most[key] * size.minimum / count, 6)), size.minimum)
                size = size._replace(maximum=min(size.maximum, most))
        return shape.sized(size)

    def least_of(self, shape: Shape, rules: QueueRules) -> dict[str, float]:
        """What the job would take at its smallest size, of what a queue can limit."""
        requirement = both(shape.requirement, rules.requirement)
        if shape.share:  # of the GPU of which it is the most, so that none takes it past a limit
            gpu = self._scheduler.smallest_gpu(requirement, shape.share.memory)
            shape = shape.with_shares_as_amounts(gpu)
        amount, _, nodes = shape.least
        sizes = self._scheduler.node_sizes(requirement)
        if shape.exclusive and sizes:
            amount = greater(amount, reduce(lesser, sizes) * nodes)
        cores = CORES.count(amount)
        nodes = nodes or -(-cores // max(map(CORES.count, sizes), default=cores))
        return {"nnodes": nodes, "ncores": cores, "ngpus": GPUS.exactly(amount)}


def least_limit(rules: QueueRules) -> float:
    """The time limit by which a job with `-t auto` is admitted."""
    return min(LEAST_SECONDS, rules.max_duration or math.inf)


def called(queue: str) -> str:
    return f"the queue {queue}" if queue else "the queue"


def never_fits(reason: str, rules: QueueRules) -> str:
    where = f" in {called(rules.name)}" if rules.requirement else ""
    return f"the job can never fit{where}: {reason}"
