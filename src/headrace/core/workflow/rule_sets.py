"""Fires the rules of a version 2 jobspec. The jobs made from one such file share a rule set.

`enter` adds a new job to its set, and `join` does so again after a restart. Rules fire from
`started`, `tasks_ended`, `ended`, `on_metric` and timers.
At the end of each step, `skip_unreachable` ends jobs
that wait for a rule which can no longer fire. What has fired, and the counts behind the built-in
metrics, are stored as metadata until the set's last job has ended.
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
from headrace.model.job.shard import BY_LAYOUT
from headrace.model.job.states import CLEANUP, INACTIVE, Result
from headrace.model.jobspec.rules import BUILT_IN_METRICS, GATING_ACTIONS, Rule
from headrace.model.resources.layout import count_tasks

RULE_DEPENDENCY = "rule"  # the description, for a job that waits for a rule to start it
_PREFIX = "family:"  # this, and the binding "family", are the stored names for a rule set
_RETRY_SECONDS = 1.0


class RuleSet:
    def __init__(self, key: int, rules: tuple[Rule, ...], record: Tree) -> None:
        self.key, self.rules, self.record = key, rules, record
        self.active: dict[int, Job] = {}

    def jobs_of(self, task: str) -> list[Job]:
        jobs = (job for job in self.active.values() if task in job.template.rule_set.tasks)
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


class RuleSets:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        resizing: Resizing,
        submit_copy: Callable[[int], Job | None],
        metadata: Mapping[str, Tree],
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._resizing = resizing
        self._submit_copy = submit_copy
        self._saved = {
            name: record for name, record in metadata.items() if name.startswith(_PREFIX)
        }
        self._rule_sets: dict[int, RuleSet] = {}
        self._to_check: dict[int, RuleSet] = {}

    @property
    def busy(self) -> bool:
        return bool(self._to_check)

    def enter(self, job: Job) -> None:
        """For a new job, before it has any other dependency."""
        rule_set = self.join(job)
        if job.template.rule_set.waits_for_rule and not (
            job.binding("copy_of") or job.binding("rerun_of")
        ):
            self._ledger.post(job, events.DependencyAdd(RULE_DEPENDENCY))
            self._watch_deferral(job)
        rule_set.record["latest"] |= dict.fromkeys(job.template.rule_set.tasks, job.id)
        self._save(rule_set)

    def join(self, job: Job) -> RuleSet:
        key = job.binding("family", job.id)
        if (rule_set := self._rule_sets.get(key)) is None:
            fresh: Tree = {"since": job.t_submit, "fired": {}, "latest": {}, "counts": {}}
            record = self._saved.pop(f"{_PREFIX}{key}", fresh)
            rule_set = self._rule_sets[key] = RuleSet(key, job.template.rule_set.rules, record)
            for index in range(len(rule_set.rules)):
                self._watch_clock(rule_set, index)
        rule_set.active[job.id] = job
        self._to_check[key] = rule_set
        if job.running:  # after a restart
            self._watch_clocks_of(rule_set, job)
        if RULE_DEPENDENCY in job.dependencies:
            self._watch_deferral(job)
        return rule_set

    def on_metric(self, job: Job, values: Mapping[str, float]) -> None:
        if rule_set := self._rule_set_of(job):
            for index, rule in enumerate(rule_set.rules):
                watched = rule.source in (None, *job.template.rule_set.tasks)
                if rule.trigger == "metric" and watched and rule.name in values:
                    self._fire_if(rule_set, index, values[rule.name])

    def skip_unreachable(self) -> None:
        """A job waits for a rule only while something could still make one fire."""
        while self._to_check:
            _, rule_set = self._to_check.popitem()
            waiting = [
                job for job in rule_set.active.values() if RULE_DEPENDENCY in job.dependencies
            ]
            if len(waiting) == len(rule_set.active) and not any(
                map(_may_start_by_time(rule_set), waiting)
            ):
                for job in waiting[:1]:
                    cause = {"name": "no rule", "end": "fired for it", "result": Result.COMPLETED}
                    note = "dependency on a rule can never be satisfied: none fired for it"
                    self._lifecycle.raise_exception(job, "dependency", note, cause=cause)
            if not rule_set.active and rule_set.key in self._rule_sets:
                del self._rule_sets[rule_set.key]
                self._ledger.step.metadata[f"{_PREFIX}{rule_set.key}"] = None

    def _rule_set_of(self, job: Job) -> RuleSet | None:
        return (
            self._rule_sets.get(job.binding("family", job.id))
            if job.template.rule_set.rules
            else None
        )

    def started(self, job: Job) -> None:
        if rule_set := self._rule_set_of(job):
            self._count(rule_set, job, started=1, waited=(job.t_run or 0) - (job.t_sched or 0))
            self._happened(rule_set, job, "started")
            self._watch_clocks_of(rule_set, job)

    def _watch_clocks_of(self, rule_set: RuleSet, job: Job) -> None:
        for index, rule in enumerate(rule_set.rules):
            if rule.target in job.template.rule_set.tasks and rule.action not in GATING_ACTIONS:
                self._watch_clock(rule_set, index)

    def tasks_ended(self, job: Job, key: int) -> None:
        """The tasks of a shard count alike. Those that the manager sent away do not count."""
        attempt, shard = job.current, job.current.shards[key]
        sent_away = shard.leaving or (attempt.outcome.failure and not job.fatal)
        if not (rule_set := self._rule_set_of(job)) or shard.started_at is None or sent_away:
            return
        tasks = shard.tasks if shard.tasks != BY_LAYOUT else max(_tasks_a_node(job), 1)
        seconds = job.t_latest - shard.started_at
        if shard.started_at < attempt.resumed_at:
            seconds = max(seconds - attempt.limit.paused, 0)
        self._count(rule_set, job, timed=tasks, ran=tasks * seconds)
        if attempt.live_count:  # or else `ended` follows. An action may not break into this exit.
            self._ledger.timers.at(0, lambda: self._mean_changed(rule_set, job))

    def ended(self, job: Job) -> None:
        if rule_set := self._rule_set_of(job):
            del rule_set.active[job.id]
            self._to_check[rule_set.key] = rule_set
            if job.cause:  # it never ran
                return
            failed = job.result in (Result.FAILED, Result.TIMEOUT)
            self._count(rule_set, job, succeeded=job.result is Result.COMPLETED, failed=failed)
            self._happened(rule_set, job, str(job.result).lower(), *["failed"] * failed)

    def _happened(self, rule_set: RuleSet, job: Job, *statuses: str) -> None:
        for index, rule in enumerate(rule_set.rules):
            if rule.source not in (None, *job.template.rule_set.tasks):
                continue
            if rule.trigger == "status" and rule.name in statuses:
                self._fire(rule_set, index, f"{job.name} {rule.name}")
            elif (rule.name == "queue-time") == (statuses == ("started",)):
                self._measure(rule_set, index)

    def _mean_changed(self, rule_set: RuleSet, job: Job) -> None:
        for index, rule in enumerate(rule_set.rules if rule_set.active else ()):
            if rule.name == "mean-duration" and rule.source in (None, *job.template.rule_set.tasks):
                self._measure(rule_set, index)

    def _measure(self, rule_set: RuleSet, index: int) -> None:
        rule = rule_set.rules[index]
        is_built_in = rule.trigger == "metric" and rule.name in BUILT_IN_METRICS
        if is_built_in and (value := rule_set.metric(rule.name, rule.source)) is not None:
            self._fire_if(rule_set, index, value)

    def _watch_clock(self, rule_set: RuleSet, index: int, not_before: float = 0.0) -> None:
        def on_time() -> None:
            due = _due(rule_set, index)
            if due is not None and rule_set.active and due <= self._ledger.now:
                fired = self._fire(rule_set, index, "its time came")
                self._watch_clock(
                    rule_set, index, 0 if fired else self._ledger.now + _RETRY_SECONDS
                )

        if (due := _due(rule_set, index)) is not None:
            self._ledger.timers.at(max(due, not_before), on_time)

    def _watch_deferral(self, job: Job) -> None:
        if until := job.template.rule_set.until:
            self._ledger.timers.at(until, lambda: self._stop_waiting(job))

    def _fire_if(self, rule_set: RuleSet, index: int, value: float) -> None:
        if rule_set.rules[index].holds_for(value):
            self._fire(rule_set, index, f"{rule_set.rules[index].name} was {value:g}")

    def _fire(self, rule_set: RuleSet, index: int, cause: str) -> bool:
        """A rule that finds nothing to act on has not fired."""
        rule, now = rule_set.rules[index], self._ledger.now
        count, last = rule_set.record["fired"].get(str(index), (0, 0.0))
        if count >= rule.limit or (count and now < last + rule.cooldown):
            return False

        def note(job: Job) -> None:
            rule_set.record["fired"][str(index)] = count + 1, now
            self._save(rule_set)
            self._ledger.post(
                job, events.RuleFired(index, rule.action, rule.target, cause, count + 1)
            )

        jobs = rule_set.jobs_of(rule.target)
        if rule.action in GATING_ACTIONS:
            self._start_or_submit(rule_set, rule, jobs, note)
        for job in () if rule.action in GATING_ACTIONS else jobs:
            with contextlib.suppress(RefusedError):
                self._act(job, rule, f"rule {index}: {cause}", note)
        return bool(rule_set.record["fired"].get(str(index), (0,))[0] > count)

    def _start_or_submit(
        self, rule_set: RuleSet, rule: Rule, jobs: list[Job], note: Callable[[Job], None]
    ) -> None:
        job = next((job for job in jobs if RULE_DEPENDENCY in job.dependencies), None)
        if job is None and rule.action == "submit":
            job = self._submit_copy(rule_set.record["latest"].get(rule.target, 0))
        if job and job.state is not INACTIVE:
            note(job)
            self._stop_waiting(job)

    def _act(self, job: Job, rule: Rule, cause: str, note: Callable[[Job], None]) -> None:
        if rule.action == "grow":
            self._resizing.grow(
                job, rule.amount, "rule", pools=dict(rule.pools), seconds=rule.lasts
            )
        elif rule.action == "shrink" and rule.pools:
            self._resizing.shrink_pools(job, dict(rule.pools), "rule")
        elif rule.action == "shrink":
            self._resizing.shrink(job, "rule", rule.amount)
        if job.state not in (CLEANUP, INACTIVE):
            note(job)
        if rule.action in ("fail", "cancel"):
            self._lifecycle.raise_exception(
                job, "rule" if rule.action == "fail" else "cancel", cause
            )

    def _stop_waiting(self, job: Job) -> None:
        if RULE_DEPENDENCY in job.dependencies and job.state not in (CLEANUP, INACTIVE):
            self._ledger.post(job, events.DependencyRemove(RULE_DEPENDENCY))
            self._lifecycle.advance(job)

    def _count(self, rule_set: RuleSet, job: Job, **amounts: float) -> None:
        row = rule_set.record["counts"].setdefault("\0".join(job.template.rule_set.tasks), {})
        row |= {key: row.get(key, 0) + amount for key, amount in amounts.items()}
        self._save(rule_set)

    def _save(self, rule_set: RuleSet) -> None:
        self._ledger.step.metadata[f"{_PREFIX}{rule_set.key}"] = rule_set.record


def _tasks_a_node(job: Job) -> float:
    first = job.current.first
    return count_tasks(job.shape, job.tasks, first) / len(first.nodes)


def _due(rule_set: RuleSet, index: int) -> float | None:
    """Time counts from the submit for `start` and `submit`, and else from the target's start."""
    rule = rule_set.rules[index]
    count, last = rule_set.record["fired"].get(str(index), (0, 0.0))
    if rule.trigger != "time" or count >= rule.limit:
        return None
    starts = [job.current.limit.began for job in rule_set.jobs_of(rule.target) if job.running]
    since = rule_set.record["since"] if rule.action in GATING_ACTIONS else min(starts, default=None)
    if since is None or (count and rule.action == "start"):
        return None
    return float(max(since + rule.seconds, count and last + max(rule.seconds, rule.cooldown)))


def _may_start_by_time(rule_set: RuleSet) -> Callable[[Job], bool]:
    def may_start(job: Job) -> bool:
        timed = (
            rule for index, rule in enumerate(rule_set.rules) if _due(rule_set, index) is not None
        )
        own = job.template.rule_set
        return bool(own.until) or any(
            r.action in GATING_ACTIONS and r.target in own.tasks for r in timed
        )

    return may_start
