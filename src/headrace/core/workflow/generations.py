"""One symbol that active jobs use: who still produces or reads it, and who waits.

Producers submitted with no consumer between them are a round, and a consumer belongs to the round
before it. Producers and consumers meet only through their round, so the work is a few steps for
each job, never for each pair.
"""

from collections.abc import Iterator
from itertools import chain

from sortedcontainers import SortedDict

from headrace.core.job import Job
from headrace.core.workflow.records import Records, SymbolRecord
from headrace.core.workflow.waits import Wait
from headrace.formats.tree import Tree
from headrace.model.jobspec.dependencies import Condition, SymbolUse

_NO_ROUND = 2**63


class Members:
    """Active jobs by round."""

    def __init__(self) -> None:
        self.by_round: SortedDict[int, dict[int, Job]] = SortedDict()

    @property
    def earliest(self) -> int:
        return self.by_round.peekitem(0)[0] if self.by_round else _NO_ROUND

    def add(self, round: int, job: Job) -> None:
        self.by_round.setdefault(round, {})[job.id] = job

    def remove(self, round: int, job: Job) -> bool:
        """Returns whether that was the round's last."""
        jobs = self.by_round[round]
        del jobs[job.id]
        if not jobs:
            del self.by_round[round]
        return not jobs

    def between(self, first: int, last: int) -> tuple[Iterator[Job], int]:
        groups = [self.by_round[key] for key in self.by_round.irange(first, last)]
        return chain.from_iterable(jobs.values() for jobs in groups), sum(map(len, groups))


class Rounds:
    def __init__(self, records: Records, record: SymbolRecord, cumulative: bool) -> None:
        """In a DAG, which is `cumulative`, a consumer is judged by every earlier round too."""
        self._records = records
        self.record = record
        self._cumulative = cumulative
        self.producers = Members()
        self.readers = Members()
        self._judging: dict[Condition, SortedDict[int, list[Wait]]] = {}
        self._behind_readers: SortedDict[int, list[Wait]] = SortedDict()

    @property
    def idle(self) -> bool:
        return not (self.producers.by_round or self.readers.by_round)

    def watch(self, wait: Wait) -> None:
        use, round = _use(wait), wait.detail[2]
        known = self._records.outcomes(self.record.id, 0 if self._cumulative else round, round)
        known.sort(key=lambda pair: pair[1]["upstream"])
        decisive = [cause for outcome, cause in known if _decides(use.condition, outcome)]
        if decisive:
            self._decide(wait, decisive[0])
        elif self._undecided(use.condition, round):
            self._judging.setdefault(use.condition, SortedDict()).setdefault(round, []).append(wait)
        elif use.condition.first and known:
            self._fail(wait, known[0][1], "no producer had that outcome")
        else:
            self._pass(wait)

    def deliver(self, job: Job, round: int, outcome: int, cause: Tree) -> None:
        """A producer has ended, or emitted the symbol."""
        self._records.add_outcome(self.record.id, round, outcome, cause)
        round_over = self.producers.remove(round, job)
        for condition, waits in list(self._judging.items()):
            if _decides(condition, outcome):
                for wait in _take(waits, round, _NO_ROUND if self._cumulative else round):
                    self._decide(wait, cause)
            if round_over:
                over = _take(waits, 0, self.producers.earliest - 1)
                if condition.first and not self._cumulative:
                    over += _take(waits, round, round)
                for wait in over:
                    # Undecided to the end: all had the outcome, or none had and `watch` says so.
                    (self.watch if condition.first else self._pass)(wait)
            if not waits:
                del self._judging[condition]

    def reader_ended(self, job: Job, round: int) -> None:
        if self.readers.remove(round, job):
            for wait in _take(self._behind_readers, 0, self.readers.earliest - 1):
                wait.satisfy()

    def awaited_producers(self, condition: Condition, round: int) -> tuple[Iterator[Job], int]:
        this_round_only = condition.first and not self._cumulative
        return self.producers.between(round if this_round_only else 0, round)

    def _undecided(self, condition: Condition, round: int) -> bool:
        if condition.first and not self._cumulative:
            return round in self.producers.by_round
        return self.producers.earliest <= round

    def _decide(self, wait: Wait, cause: Tree) -> None:
        if _use(wait).condition.first:
            self._pass(wait)
        else:
            self._fail(wait, cause, "")

    def _pass(self, wait: Wait) -> None:
        round = wait.detail[2]
        if _use(wait).type == "inout" and self.readers.earliest <= round:
            self._behind_readers.setdefault(round, []).append(wait)
        else:
            wait.satisfy()

    def _fail(self, wait: Wait, cause: Tree, why: str) -> None:
        cure = "`rerun`" if self._cumulative else "`rerun` or `symbol clear`"
        wait.fail("; ".join(filter(None, (why, f"the cure is {cure}"))), cause)


def _use(wait: Wait) -> SymbolUse:
    use: SymbolUse = wait.detail[0]
    return use


def _decides(condition: Condition, outcome: int) -> bool:
    """One match settles a wait for the first; one mismatch settles a wait for all."""
    return condition.accepts(outcome) == condition.first


def _take(waits: "SortedDict[int, list[Wait]]", first: int, last: int) -> list[Wait]:
    return [wait for round in list(waits.irange(first, last)) for wait in waits.pop(round)]
