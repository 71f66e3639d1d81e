"""Chooses the memory and time limit of jobs with `--mem=auto` or `-t auto`.

A waiting job has a proposal, which is in memory only, and by which it is queued. When more jobs of
its user and name have ended, `revise` gives the waiting ones new proposals, a slice in each step.
The proposal with which a job starts becomes its `size` event. So the jobs of one bulk submit learn
from each other, and each costs one event however often the choice has changed.

Nothing else is stored: the ended jobs of a name are read from the history when it first comes up.
"""

import math
from collections import deque
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from headrace.core.job import Job
from headrace.core.ledger import PastJobs
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.core.sizing.ceilings import Ceilings
from headrace.formats.sizes import MEBIBYTE
from headrace.model.job.events import Sized
from headrace.model.job.states import SCHED
from headrace.model.job.suggestions import (
    LEAST_RUNS,
    MOST_RUNS,
    Need,
    mem_per_slot,
    need_of,
    suggest_mem,
    suggest_seconds,
)
from headrace.model.job.usage import NodePeak
from headrace.model.jobspec.updates import DURATION_PATH, MEM_PATH
from headrace.model.resources.amount import CORES, MEMORY
from headrace.model.resources.rset import describe

_GENEROUS_BYTES = 2**31  # for each core, until a node has been seen
_GENEROUS_SECONDS = 86400.0
_REVISIONS_PER_STEP = 500
_REVISIONS_PER_END = 20  # of waiting jobs, in the long run, for each job that ends
_NAMES_KEPT = 1000  # beyond those that have waiting jobs
_CHOICES_KEPT = 64  # for each name


class _Suggestion(NamedTuple):
    mem: int = 0
    seconds: float = 0.0
    runs: int = 0  # how many it rests on; 0 if they are too few


class _Name:
    """The jobs of one user and name."""

    def __init__(self, needs: list[Need]) -> None:
        self.needs = deque(needs, maxlen=MOST_RUNS)  # the newest first
        self.waiting: dict[int, Job] = {}
        self.suggestion = _Suggestion()
        self.choices: dict[Hashable, Sized] = {}  # the suggestion, as it fits each request
        self.seen = self.unheeded = len(needs)  # in all, and since the suggestion was made

    @property
    def is_due(self) -> bool:
        """At first after each end, and then ever less often."""
        usual = max(MOST_RUNS / 10, len(self.waiting) / _REVISIONS_PER_END)
        return self.unheeded >= min(self.seen / 10, usual)

    def suggest(self) -> bool:
        """Returns whether the amounts have changed."""
        before, needs = self.suggestion, self.needs
        if self.unheeded and len(needs) >= LEAST_RUNS:
            self.suggestion = _Suggestion(suggest_mem(needs), suggest_seconds(needs), len(needs))
        self.unheeded = 0
        if changed := self.suggestion[:2] != before[:2]:
            self.choices.clear()
        for choice in self.choices.values():  # which the waiting jobs share
            choice.runs = self.suggestion.runs
        return changed


class AutoSizing:
    def __init__(
        self,
        lifecycle: Lifecycle,
        allocation: Allocation,
        queues: Queues,
        registry: NodeRegistry,
        ceilings: Ceilings,
        past_jobs: PastJobs,
    ) -> None:
        self._lifecycle, self._allocation, self._queues = lifecycle, allocation, queues
        self._registry, self._ceilings, self._past_jobs = registry, ceilings, past_jobs
        self.names: dict[tuple[int, str], _Name] = {}
        self._name_of: dict[int, _Name] = {}  # by the ids of the waiting jobs
        self._learned: dict[_Name, None] = {}  # those with an end in this step
        self._outdated: dict[_Name, Iterator[Job]] = {}
        self._nodes_seen: object = None
        self._tidy_above = _NAMES_KEPT

    @property
    def busy(self) -> bool:
        return bool(self._outdated)

    def propose(self, job: Job) -> None:
        """For a job that is in no queue: a new one, or one that has just been updated."""
        self.forget(job)
        if job.auto and not job.attempt:
            name = self._name_of[job.id] = self._recall(job.userid, job.name)
            if not name.waiting:
                name.suggest()
            name.waiting[job.id] = job
            job.propose(self._choose(job, name))

    def forget(self, job: Job) -> None:
        """Call when a job no longer waits for its first attempt."""
        if name := self._name_of.pop(job.id, None):
            del name.waiting[job.id]

    def ended(self, job: Job) -> None:
        self.forget(job)
        if (name := self.names.get((job.userid, job.name))) and (need := _need_of(job)):
            name.needs.appendleft(need)
            name.seen, name.unheeded = name.seen + 1, name.unheeded + 1
            self._learned[name] = None

    def revise(self) -> None:
        """Call in each step, before the scheduler runs. The oldest jobs come first."""
        changed = [name for name in self._learned if name.is_due and name.suggest()]
        self._learned.clear()
        nodes = self._allocation.scheduler.node_sizes(""), self._nodes_end()
        if nodes != self._nodes_seen:
            changed, self._nodes_seen = list(self.names.values()), nodes
            for name in changed:
                name.choices.clear()
        for name in changed:
            self._outdated[name] = iter(list(name.waiting.values()))
        left = _REVISIONS_PER_STEP
        while left and self._outdated:
            name = next(iter(self._outdated))
            jobs = self._outdated.pop(name)
            for job in islice(jobs, left):
                left -= 1
                self._revise(job)
            if not left:  # the other names go first in the next step
                self._outdated[name] = jobs

    def settle_for_less(self, job: Job) -> bool:
        """For a job that the scheduler has denied. Returns whether it is queued anew."""
        if not (name := self._name_of.get(job.id)):
            return False
        name.choices.clear()
        return self._revise(job)

    def _revise(self, job: Job) -> bool:
        if not (name := self._name_of.get(job.id)) or not (before := job.proposal):
            return False
        choice = self._choose(job, name)
        if (choice.mem, choice.duration) == (before.mem, before.duration):
            job.proposal = choice
            return False
        self._allocation.withdraw(job)
        job.propose(choice)
        if job.state is SCHED:
            self._lifecycle.queue(job)
        elif job.template.timing.start_at:
            self._lifecycle.reserve(job)
        return True

    def _choose(self, job: Job, name: _Name) -> Sized:
        key, suggestion = (job.template_with({}).shapes, job.queue, job.auto), name.suggestion
        if (choice := name.choices.get(key)) is None:
            if len(name.choices) >= _CHOICES_KEPT:
                name.choices.clear()
            choice = name.choices[key] = Sized(runs=suggestion.runs)
            if MEM_PATH in job.auto:
                wanted = suggestion.mem
                if not wanted or job.shape.exclusive:  # whose spare memory no other job could use
                    wanted = max(wanted, self._generous_memory(job))
                choice.mem = self._ceilings.memory_up_to(job, wanted)
            if DURATION_PATH in job.auto:
                seconds = suggestion.seconds or self._generous_seconds(job)
                choice.duration = seconds and self._ceilings.seconds_up_to(job, seconds)
        return choice

    def _generous_memory(self, job: Job) -> int:
        """Twice its cores' share of a node, but over half a node only if its cores are."""
        slot = job.shape.slots[0]
        cores, amounts = max(slot.cores // slot.splits, 1), []
        for size in self._ceilings.node_sizes(job):
            part = cores / max(CORES.count(size), cores)
            part = 1 / slot.number.minimum if job.shape.exclusive else min(2 * part, max(part, 0.5))
            amounts.append(int(MEMORY.count(size) * part))
        return min(amounts, default=cores * _GENEROUS_BYTES) // MEBIBYTE * MEBIBYTE or MEBIBYTE

    def _generous_seconds(self, job: Job) -> float:
        """A long limit would keep it off nodes that end sooner, where no limit does not."""
        rules = self._queues.of(job)
        if self._nodes_end():
            return rules.max_duration and (rules.default_duration or rules.max_duration)
        return _GENEROUS_SECONDS

    def _nodes_end(self) -> bool:
        offers = self._registry.providers.offers
        return any(self._registry.ends.values()) or any(
            o.longest_seconds < math.inf for o in offers
        )

    def _recall(self, userid: int, name: str) -> _Name:
        if (found := self.names.get((userid, name))) is None:
            if len(self.names) >= self._tidy_above:
                self.names = {key: each for key, each in self.names.items() if each.waiting}
                self._tidy_above = 2 * len(self.names) + _NAMES_KEPT
            needs = filter(None, map(_need_of, self._past_jobs(userid, name, MOST_RUNS)))
            found = self.names[userid, name] = _Name(list(needs))
        return found


def _need_of(job: Job) -> Need | None:
    if not (job.running and job.t_cleanup):
        return None
    attempt, nodes = job.current, job.current.resources.nodes
    any_node = NodePeak(attempt.usage.peak_mem or 0, describe(nodes).ncores // len(nodes))
    mem = mem_per_slot(job.shape, attempt.fullest_node or any_node)
    return need_of(job.result, job.fatal, mem, job.time_run(job.t_cleanup))
