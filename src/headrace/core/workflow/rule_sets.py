"""Fires the rules of a version 2 jobspec, whose jobs are one family.

What has fired, and the counts behind the built-in metrics, are kept until its last job has ended.
"""

import contextlib
from collections.abc import Callable, Mapping

from headrace.core.elastic.resizing import Resizing
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.states import CLEANUP, INACTIVE, Result
from headrace.model.jobspec.rules import BUILT_IN_METRICS, GATING_ACTIONS, Rule

GATE = "rule"  # the description of the dependency of a job that waits for one
_PREFIX = "family:"
_RETRY_SECONDS = 1.0


class Family:
    def __init__(self, key: int, rules: tuple[Rule, ...], record: Tree) -> None:
        self.key, self.rules, self.record = key, rules, record
        self.active: dict[int, Job] = {}

    def jobs_of(self, task: str) -> list[Job]:
        jobs = (job for job in self.active.values() if task in job.template.family.tasks)
        return [job for job in jobs if job.state not in (CLEANUP, INACTIVE)]

    def metric(self, name: str, task: str | None) -> float | None:
        rows = [
            row for key, row in self.record["counts"].items() if task in (None, *key.split("\0"))
        ]
        total = {key: sum(row.get(key, 0) for row in rows) for key in _COUNTED}
        if name in ("succeeded", "failed"):
            return float(total[name])
        seconds, jobs = ("waited", "started") if name == "queue-time" else ("ran", "timed")
        return total[seconds] / total[jobs] if total[jobs] else None


_COUNTED = ("succeeded", "failed", "waited", "started", "ran", "timed")


class Families:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        resizing: Resizing,
        submit_copy: Callable[[int], Job | None],
        kept: Mapping[str, Tree],
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._resizing = resizing
        self._submit_copy = submit_copy
        self._kept = {name: record for name, record in kept.items() if name.startswith(_PREFIX)}
        self._families: dict[int, Family] = {}
        self._to_check: dict[int, Family] = {}

    @property
    def busy(self) -> bool:
        return bool(self._to_check)

    def enter(self, job: Job) -> None:
        """For a new job, before it has any other dependency."""
        family = self.join(job)
        if job.template.family.gated and not (job.binding("copy_of") or job.binding("rerun_of")):
            self._ledger.post(job, events.DependencyAdd(GATE))
            self._watch_deferral(job)
        family.record["latest"] |= dict.fromkeys(job.template.family.tasks, job.id)
        self._save(family)

    def join(self, job: Job) -> Family:
        key = job.binding("family", job.id)
        if (family := self._families.get(key)) is None:
            fresh: Tree = {"since": job.t_submit, "fired": {}, "latest": {}, "counts": {}}
            record = self._kept.pop(f"{_PREFIX}{key}", fresh)
            family = self._families[key] = Family(key, job.template.family.rules, record)
            for index in range(len(family.rules)):
                self._watch_clock(family, index)
        family.active[job.id] = job
        self._to_check[key] = family
        if GATE in job.dependencies:
            self._watch_deferral(job)
        return family

    def on_metric(self, job: Job, values: Mapping[str, float]) -> None:
        if family := self._family_of(job):
            for index, rule in enumerate(family.rules):
                watched = rule.source in (None, *job.template.family.tasks)
                if rule.trigger == "metric" and watched and rule.name in values:
                    self._fire_if(family, index, values[rule.name])

    def skip_the_unwanted(self) -> None:
        """A job waits for a rule only while something could still make one fire."""
        while self._to_check:
            _, family = self._to_check.popitem()
            waiting = [job for job in family.active.values() if GATE in job.dependencies]
            if len(waiting) == len(family.active) and not any(
                map(_may_open_by_time(family), waiting)
            ):
                for job in waiting[:1]:
                    cause = {"name": "no rule", "end": "fired for it", "result": Result.COMPLETED}
                    note = "dependency on a rule can never be satisfied: none fired for it"
                    self._lifecycle.raise_exception(job, "dependency", note, cause=cause)
            if not family.active and family.key in self._families:
                del self._families[family.key]
                self._ledger.step.kept[f"{_PREFIX}{family.key}"] = None

    def _family_of(self, job: Job) -> Family | None:
        return (
            self._families.get(job.binding("family", job.id)) if job.template.family.rules else None
        )

    def started(self, job: Job) -> None:
        if family := self._family_of(job):
            self._count(family, job, started=1, waited=(job.t_run or 0) - (job.t_sched or 0))
            self._happened(family, job, "started")
            for index, rule in enumerate(family.rules):
                if rule.target in job.template.family.tasks and rule.action not in GATING_ACTIONS:
                    self._watch_clock(family, index)

    def ended(self, job: Job) -> None:
        if family := self._family_of(job):
            del family.active[job.id]
            self._to_check[family.key] = family
            if job.cause:  # it never ran
                return
            failed = job.result in (Result.FAILED, Result.TIMEOUT)
            self._count(family, job, succeeded=job.result is Result.COMPLETED, failed=failed)
            if job.started:
                self._count(
                    family, job, timed=1, ran=(job.t_cleanup or 0) - job.current.limit.began
                )
            self._happened(family, job, str(job.result).lower(), *["failed"] * failed)

    def _happened(self, family: Family, job: Job, *statuses: str) -> None:
        for index, rule in enumerate(family.rules):
            if rule.source not in (None, *job.template.family.tasks):
                continue
            if rule.trigger == "status" and rule.name in statuses:
                self._fire(family, index, f"{job.name} {rule.name}")
            elif rule.trigger == "metric" and rule.name in BUILT_IN_METRICS:
                is_news = (rule.name == "queue-time") == (statuses == ("started",))
                if is_news and (value := family.metric(rule.name, rule.source)) is not None:
                    self._fire_if(family, index, value)

    def _watch_clock(self, family: Family, index: int, not_before: float = 0.0) -> None:
        def ring() -> None:
            due = _due(family, index)
            if due is not None and family.active and due <= self._ledger.now:
                fired = self._fire(family, index, "its time came")
                self._watch_clock(family, index, 0 if fired else self._ledger.now + _RETRY_SECONDS)

        if (due := _due(family, index)) is not None:
            self._ledger.timers.at(max(due, not_before), ring)

    def _watch_deferral(self, job: Job) -> None:
        if until := job.template.family.until:
            self._ledger.timers.at(until, lambda: self._open_gate(job))

    def _fire_if(self, family: Family, index: int, value: float) -> None:
        if family.rules[index].holds_for(value):
            self._fire(family, index, f"{family.rules[index].name} was {value:g}")

    def _fire(self, family: Family, index: int, cause: str) -> bool:
        """A rule that finds nothing to act on has not fired."""
        rule, now = family.rules[index], self._ledger.now
        count, last = family.record["fired"].get(str(index), (0, 0.0))
        if count >= rule.limit or (count and now < last + rule.cooldown):
            return False

        def note(job: Job) -> None:
            family.record["fired"][str(index)] = count + 1, now
            self._save(family)
            self._ledger.post(
                job, events.RuleFired(index, rule.action, rule.target, cause, count + 1)
            )

        jobs = family.jobs_of(rule.target)
        if rule.action in GATING_ACTIONS:
            self._let_in(family, rule, jobs, note)
        for job in () if rule.action in GATING_ACTIONS else jobs:
            with contextlib.suppress(RefusedError):
                self._act(job, rule, f"rule {index}: {cause}", note)
        return bool(family.record["fired"].get(str(index), (0,))[0] > count)

    def _let_in(
        self, family: Family, rule: Rule, jobs: list[Job], note: Callable[[Job], None]
    ) -> None:
        job = next((job for job in jobs if GATE in job.dependencies), None)
        if job is None and rule.action == "submit":
            job = self._submit_copy(family.record["latest"].get(rule.target, 0))
        if job and job.state is not INACTIVE:
            note(job)
            self._open_gate(job)

    def _act(self, job: Job, rule: Rule, cause: str, note: Callable[[Job], None]) -> None:
        if rule.action == "grow":
            self._resizing.grow(job, rule.amount, "rule")
        elif rule.action == "shrink":
            self._resizing.shrink(job, "rule", rule.amount)
        if job.state not in (CLEANUP, INACTIVE):
            note(job)
        if rule.action in ("fail", "cancel"):
            self._lifecycle.raise_exception(
                job, "rule" if rule.action == "fail" else "cancel", cause
            )

    def _open_gate(self, job: Job) -> None:
        if GATE in job.dependencies and job.state not in (CLEANUP, INACTIVE):
            self._ledger.post(job, events.DependencyRemove(GATE))
            self._lifecycle.advance(job)

    def _count(self, family: Family, job: Job, **amounts: float) -> None:
        row = family.record["counts"].setdefault("\0".join(job.template.family.tasks), {})
        row |= {key: row.get(key, 0) + amount for key, amount in amounts.items()}
        self._save(family)

    def _save(self, family: Family) -> None:
        self._ledger.step.kept[f"{_PREFIX}{family.key}"] = family.record


def _due(family: Family, index: int) -> float | None:
    """Time counts from the submit for `start` and `submit`, and else from the target's start."""
    rule = family.rules[index]
    count, last = family.record["fired"].get(str(index), (0, 0.0))
    if rule.trigger != "time" or count >= rule.limit:
        return None
    starts = [job.current.limit.began for job in family.jobs_of(rule.target) if job.running]
    since = family.record["since"] if rule.action in GATING_ACTIONS else min(starts, default=None)
    if since is None or (count and rule.action == "start"):
        return None
    return float(max(since + rule.seconds, count and last + max(rule.seconds, rule.cooldown)))


def _may_open_by_time(family: Family) -> Callable[[Job], bool]:
    def may_open(job: Job) -> bool:
        timed = (rule for index, rule in enumerate(family.rules) if _due(family, index) is not None)
        own = job.template.family
        return bool(own.until) or any(
            r.action in GATING_ACTIONS and r.target in own.tasks for r in timed
        )

    return may_open
