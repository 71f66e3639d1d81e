"""Which jobs of a version 2 jobspec its rules mean, and which of them need no rule to start."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from headrace.model.jobspec.rules import GATING_ACTIONS, Rule


def with_labels_resolved(entries: Any, tasks_in: Mapping[str, list[str]]) -> Any:
    """A rule whose target is a slot's label becomes one for each of that slot's tasks.

    The further ones go last, so that a rule's number is its place in the file.
    """
    if not isinstance(entries, list):
        return entries
    first, further = [], []
    for entry in entries:
        label = entry.get("target") if isinstance(entry, dict) else None
        tasks = tasks_in.get(label, []) if isinstance(label, str) else []
        one, *others = [entry | {"target": task} for task in tasks] or [entry]
        first.append(one)
        further += others
    return first + further


def cycle_openers(
    rules: Iterable[Rule], job_of: Mapping[str, str], starting: Collection[str]
) -> set[str]:
    """For each cycle of rules that nothing else leads into, the job that its first rule watches.

    `starting` are the jobs that need no rule.
    """
    gating = [rule for rule in rules if rule.action in GATING_ACTIONS]
    leads_to: dict[str, set[str]] = {job: set() for job in job_of.values()}
    roots = set(starting)
    for rule in gating:
        if rule.source:
            leads_to[job_of[rule.source]].add(job_of[rule.target])
        elif rule.trigger == "time" or starting:
            roots.add(job_of[rule.target])
    after = {job: _reached(leads_to, job) for job in leads_to}
    openers: set[str] = set()
    for job in dict.fromkeys(job_of[rule.source] for rule in gating if rule.source):
        before = {other for other in after if job in after[other]}
        if job in before and before <= after[job] and before.isdisjoint(roots | openers):
            openers.add(job)
    return openers


def _reached(leads_to: Mapping[str, set[str]], job: str) -> set[str]:
    found, edge = set[str](), leads_to[job]
    while edge:
        found |= edge
        edge = set().union(*(leads_to[each] for each in edge)) - found
    return found
