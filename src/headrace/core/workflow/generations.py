"""One symbol that active jobs use: who still produces or reads it, and who waits.

Producers submitted with no consumer between them are a generation, and a consumer belongs to the
generation before it. Producers and consumers meet only through their generation, so the work is a
few steps for each job, never for each pair.
"""

from collections.abc import Container, Iterator
from itertools import chain

from sortedcontainers import SortedDict

from headrace.core.job import Job
from headrace.core.workflow.records import Records, SymbolRecord
from headrace.core.workflow.waits import Wait
from headrace.formats.tree import Tree
from headrace.model.jobspec.dependencies import Condition, SymbolUse

_NO_GENERATION = 2**63


class Members:
    """Active jobs by generation."""

    def __init__(self) -> None:
        self.by_generation: SortedDict[int, dict[int, Job]] = SortedDict()

    @property
    def earliest(self) -> int:
        return self.by_generation.peekitem(0)[0] if self.by_generation else _NO_GENERATION

    def add(self, generation: int, job: Job) -> None:
        self.by_generation.setdefault(generation, {})[job.id] = job

    def remove(self, generation: int, job: Job) -> bool:
        """Returns whether that was the generation's last."""
        jobs = self.by_generation[generation]
        del jobs[job.id]
        if not jobs:
            del self.by_generation[generation]
        return not jobs

    def between(self, first: int, last: int) -> tuple[Iterator[Job], int]:
        groups = [self.by_generation[key] for key in self.by_generation.irange(first, last)]
        return chain.from_iterable(jobs.values() for jobs in groups), sum(map(len, groups))


class Generations:
    def __init__(self, records: Records, record: SymbolRecord, cumulative: bool) -> None:
        """With `cumulative`, as in a DAG, every earlier generation counts for a consumer too."""
        self._records = records
        self.record = record
        self._cumulative = cumulative
        self.producers = Members()
        self.readers = Members()
        self._judging: dict[Condition, SortedDict[int, list[Wait]]] = {}
        self._behind_readers: SortedDict[int, list[Wait]] = SortedDict()

    @property
    def idle(self) -> bool:
        return not (self.producers.by_generation or self.readers.by_generation)

    def outcomes(self, generation: int) -> list[tuple[int, Tree]]:
        """Those that count for the generation's consumers, in the order of their producers."""
        first = 0 if self._cumulative else generation
        known = self._records.outcomes(self.record.id, first, generation)
        return sorted(known, key=lambda pair: pair[1]["upstream"])

    def earliest_producers(self) -> dict[int, int]:
        """By generation, the place of its first producer, active or ended."""
        earliest = self._records.earliest_producers(self.record.id)
        for generation, jobs in self.producers.by_generation.items():
            place = min(job.place for job in jobs.values())
            earliest[generation] = min(place, earliest.get(generation, place))
        return earliest

    def watch(self, wait: Wait) -> None:
        use, generation = _use(wait), wait.detail[2]
        known = self.outcomes(generation)
        decisive = [cause for outcome, cause in known if decides(use.condition, outcome)]
        if decisive:
            self._decide(wait, decisive[0])
        elif self._undecided(use.condition, generation):
            self._judging.setdefault(use.condition, SortedDict()).setdefault(generation, []).append(
                wait
            )
        elif use.condition.first and known:
            self._fail(wait, known[0][1], "no producer had that outcome")
        else:
            self._pass(wait)

    def deliver(self, job: Job, generation: int, outcome: int, cause: Tree) -> None:
        """A producer has ended, or emitted the symbol."""
        self._records.add_outcome(self.record.id, generation, outcome, cause)
        generation_over = self.producers.remove(generation, job)
        for condition, waits in list(self._judging.items()):
            if decides(condition, outcome):
                for wait in _take(
                    waits, generation, _NO_GENERATION if self._cumulative else generation
                ):
                    self._decide(wait, cause)
            if generation_over:
                over = _take(waits, 0, self.producers.earliest - 1)
                if condition.first and not self._cumulative:
                    over += _take(waits, generation, generation)
                for wait in over:
                    # No producer settled it. So a wait for all of them is met, and a wait for
                    # the first is not, which `watch` will report.
                    (self.watch if condition.first else self._pass)(wait)
            if not waits:
                del self._judging[condition]

    def reader_ended(self, job: Job, generation: int) -> None:
        if self.readers.remove(generation, job):
            for wait in _take(self._behind_readers, 0, self.readers.earliest - 1):
                wait.satisfy()

    def awaited_producers(self, condition: Condition, generation: int) -> tuple[Iterator[Job], int]:
        this_generation_only = condition.first and not self._cumulative
        return self.producers.between(generation if this_generation_only else 0, generation)

    def waits_of(self, generation: int) -> Iterator[Wait]:
        """Those of the generation's consumers."""
        for waits in (*self._judging.values(), self._behind_readers):
            yield from waits.get(generation, ())

    def is_met_by_success(self, wait: Wait, jobs: Container[int]) -> bool:
        """Whether the wait is over once these jobs have succeeded, and no sooner."""
        use, generation = _use(wait), wait.detail[2]
        if use.condition.first or not use.condition.accepts(0):
            return False
        for members in (self.producers, self.readers)[: 1 + (use.type == "inout")]:
            groups = members.by_generation
            if not all(job in jobs for key in groups.irange(0, generation) for job in groups[key]):
                return False
        return True

    def _undecided(self, condition: Condition, generation: int) -> bool:
        if condition.first and not self._cumulative:
            return generation in self.producers.by_generation
        return self.producers.earliest <= generation

    def _decide(self, wait: Wait, cause: Tree) -> None:
        if _use(wait).condition.first:
            self._pass(wait)
        else:
            self._fail(wait, cause, "")

    def _pass(self, wait: Wait) -> None:
        generation = wait.detail[2]
        if _use(wait).type == "inout" and self.readers.earliest <= generation:
            self._behind_readers.setdefault(generation, []).append(wait)
        else:
            wait.satisfy()

    def _fail(self, wait: Wait, cause: Tree, why: str) -> None:
        cure = "`rerun`" if self._cumulative else "`rerun` or `symbol clear`"
        wait.fail("; ".join(filter(None, (why, f"the cure is {cure}"))), cause)


def _use(wait: Wait) -> SymbolUse:
    use: SymbolUse = wait.detail[0]
    return use


def decides(condition: Condition, outcome: int) -> bool:
    """One match settles a wait for the first; one mismatch settles a wait for all."""
    return condition.accepts(outcome) == condition.first


def _take(waits: "SortedDict[int, list[Wait]]", first: int, last: int) -> list[Wait]:
    return [
        wait for generation in list(waits.irange(first, last)) for wait in waits.pop(generation)
    ]
