"""Dependencies by symbol: which generation each job joins, and what its end means there."""

from collections.abc import Container, Iterable, Iterator

from headrace.core.job import Job
from headrace.core.workflow.generations import Generations
from headrace.core.workflow.records import Records, SymbolRecord
from headrace.core.workflow.waits import Obstacle, Wait, cause_of, outcome_of
from headrace.formats.text import plural
from headrace.formats.tree import Tree
from headrace.model.job.states import Result
from headrace.model.jobspec.dependencies import Condition, SymbolUse

# By a symbol's key, the generations that a job consumes and produces. Stored as "rounds".
Places = dict[str, list[int | None]]


def scope_of(is_global: bool, userid: int, dag: int | None) -> str:
    return "global" if is_global else f"dag {dag}" if dag else f"user {userid}"


def delivery_of(job: Job, name: str) -> tuple[int, Tree]:
    """The outcome of a producer that has emitted the symbol or ended, and the cause to record."""
    own = {"upstream": job.id, "id": job.id, "name": job.name}
    if name in job.emitted:
        return 0, own | {"result": Result.COMPLETED, "end": f"emitted {name}"}
    if name in job.promised and job.result is Result.COMPLETED:
        return 1, own | {"result": Result.FAILED, "end": f"holds a job that failed to make {name}"}
    return outcome_of(job), cause_of(job)


class Symbols:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._live: dict[tuple[str, str], Generations] = {}

    def in_use(self, scope: str, name: str) -> bool:
        return (scope, name) in self._live

    def look_at(self, scope: str, name: str) -> Generations:
        """For reading only: a symbol that nobody has used is not stored."""
        return self._live.get((scope, name)) or Generations(
            self._records, self._record(scope, name) or SymbolRecord(0), scope.startswith("dag")
        )

    def is_known(self, scope: str, name: str) -> bool:
        return self._record(scope, name) is not None

    def has_producer(self, scope: str, name: str) -> bool:
        """Even after `clear` an active producer counts, since a new consumer waits for it."""
        record, live = self._record(scope, name), self._live.get((scope, name))
        return bool((record and record.produced) or (live and live.producers.by_generation))

    def clear(self, scope: str, name: str) -> bool:
        """Begins an empty generation, so that past failures do not reach later consumers.

        Returns whether there was a producer to forget.
        """
        record = self._record(scope, name)
        if not (record and record.produced):
            return False
        record.generation, record.open, record.produced = record.generation + 1, False, False
        self._records.save_symbol(record)
        # Forgetting the outcomes also helps a consumer that is rerun, but active jobs need them.
        if not self.in_use(scope, name):
            self._records.forget_outcomes(record.id)
        return True

    def bind(self, uses: tuple[SymbolUse, ...], userid: int, dag: int | None) -> Places:
        places: Places = {}
        # A job consumes before it produces, or it would wait for itself.
        for use in uses:
            if use.type != "out":
                record = self._generations(scope_of(use.is_global, userid, dag), use.name).record
                places[use.key] = [record.generation, None]
                if record.open:
                    record.open = False
                    self._records.save_symbol(record)
        for use in uses:
            if use.produces:
                record = self._generations(scope_of(use.is_global, userid, dag), use.name).record
                if not record.open:
                    record.generation, record.open, record.produced = (
                        record.generation + 1,
                        True,
                        True,
                    )
                    self._records.save_symbol(record)
                places.setdefault(use.key, [None, None])[1] = record.generation
        return places

    def withdraw(self, original: Job) -> None:
        """Takes an ended job's outcomes out of its generations, for a rerun to replace them."""
        for use, generations, _, made in self._places(original):
            if made is not None:
                outcome, _ = delivery_of(original, use.name)
                self._records.remove_outcome(generations.record.id, made, outcome, original.id)
        for use in _undeclared(original, original.promised):
            record = self.look_at(_scope(original, use), use.name).record
            self._records.remove_failures(record.id, original.id)

    def join(self, job: Job) -> None:
        for use, generations, read, made in self._places(job):
            if made is None:
                generations.readers.add(read or 0, job)
            elif use.name not in job.emitted:
                generations.producers.add(made, job)
            self._drop_if_idle(job, use, generations)

    def waits(self, job: Job) -> Iterator[tuple[str, tuple[SymbolUse, str, int]]]:
        for use in job.template.plan.symbols:
            if use.type != "out":
                yield use.description, (use, _scope(job, use), job.binding("rounds")[use.key][0])

    def watch(self, wait: Wait) -> None:
        use, scope, _ = wait.detail
        self._generations(scope, use.name).watch(wait)

    def obstacle(self, wait: Wait) -> Obstacle:
        use, scope, generation = wait.detail
        generations = self._generations(scope, use.name)
        producers, count = generations.awaited_producers(use.condition, generation)
        readers, reading = generations.readers.between(0, generation if use.type == "inout" else -1)
        jobs = [*producers, *readers]
        if count and use.condition.first:
            return Obstacle(f"the first of {plural(count, 'producer')} of {use.name}", jobs, 1)
        if count or use.type != "inout":
            return Obstacle(f"{plural(count, 'producer')} of {use.name}", jobs, count)
        return Obstacle(f"{plural(reading, 'earlier reader')} of {use.name}", jobs, reading)

    def waits_for(self, job: Job) -> Iterator[Wait]:
        """Those of the jobs that come straight after it."""
        for use, generations, read, made in self._places(job):
            if made is not None and use.name not in job.emitted:
                yield from generations.waits_of(made)
            elif made is None and read not in generations.producers.by_generation:
                yield from generations.waits_of(read or 0)
            self._drop_if_idle(job, use, generations)

    def is_met_by_success(self, wait: Wait, jobs: Container[int]) -> bool:
        use, scope, _ = wait.detail
        return self._generations(scope, use.name).is_met_by_success(wait, jobs)

    def emit(self, job: Job, name: str) -> None:
        for use in _undeclared(job, [name]):
            self._add_producer(job, use)
        for use, generations, _, generation in self._places(job):
            if use.name == name and generation is not None:
                generations.deliver(job, generation, *delivery_of(job, name))
            self._drop_if_idle(job, use, generations)

    def ended(self, job: Job) -> None:
        for use, generations, read, made in self._places(job):
            if made is None:
                generations.reader_ended(job, read or 0)
            elif use.name not in job.emitted:
                generations.deliver(job, made, *delivery_of(job, use.name))
            self._drop_if_idle(job, use, generations)
        for use in _undeclared(job, job.promised) if job.promised else ():
            if use.name not in job.emitted:
                self._add_producer(job, use)

    def _add_producer(self, job: Job, use: SymbolUse) -> None:
        """As if it had been submitted just now. No earlier consumer counts it."""
        generation = self.bind((use,), job.userid, job.dag)[use.key][1]
        assert generation is not None
        generations = self._generations(_scope(job, use), use.name)
        self._records.add_outcome(generations.record.id, generation, *delivery_of(job, use.name))
        self._drop_if_idle(job, use, generations)

    def _places(self, job: Job) -> Iterator[tuple[SymbolUse, Generations, int | None, int | None]]:
        places = job.binding("rounds")
        for key, use in {use.key: use for use in job.template.plan.symbols}.items():
            read, made = places[key]
            yield use, self._generations(_scope(job, use), use.name), read, made

    def _record(self, scope: str, name: str) -> SymbolRecord | None:
        live = self._live.get((scope, name))
        return live.record if live else self._records.symbol(scope, name)

    def _generations(self, scope: str, name: str) -> Generations:
        generations = self._live.get((scope, name))
        if generations is None:
            record = self._records.symbol(scope, name) or self._records.new_symbol(scope, name)
            generations = Generations(self._records, record, cumulative=scope.startswith("dag"))
            self._live[scope, name] = generations
        return generations

    def _drop_if_idle(self, job: Job, use: SymbolUse, generations: Generations) -> None:
        if generations.idle:
            del self._live[_scope(job, use), use.name]


def _scope(job: Job, use: SymbolUse) -> str:
    return scope_of(use.is_global, job.userid, job.dag)


def _undeclared(job: Job, names: Iterable[str]) -> list[SymbolUse]:
    made = {use.name for use in job.template.plan.symbols if use.produces}
    return [SymbolUse("", name, False, "out", Condition()) for name in names if name not in made]
