"""Turns a version 2 jobspec into one of version 1 for each of its tasks or groups."""

from collections.abc import Iterator
from typing import Any

from headrace.formats.shape_text import slots_in
from headrace.formats.tree import Tree, copied, count_values
from headrace.model.jobspec.check import check_jobspec, check_json, check_keys, expect, refuse
from headrace.model.jobspec.elasticity import check_elastic
from headrace.model.jobspec.rule_graph import cycle_openers, with_labels_resolved
from headrace.model.jobspec.rules import GATING_ACTIONS, Rule, read_rules, seconds_at

MOST_JOBS = 200  # since they are submitted in one request
MOST_VALUES = 4_000_000  # in all the jobs together, for the same reason

_OF_A_TASK = {"name": str, "group": str, "initial": bool}
_DEADLINES = {"start": "start-by", "finish": "finish-by", "kill": "kill-at"}


def needs_expanding(document: Any) -> bool:
    """Whether it is of version 2, and says anything that version 1 cannot."""
    if not (isinstance(document, dict) and document.get("version") == 2):
        return False
    tasks, vertices = _listed(document.get("tasks")), _listed(document.get("resources"))
    keys = {key for part in (*tasks, *vertices) if isinstance(part, dict) for key in part}
    return "policies" in document or len(tasks) > 1 or not keys.isdisjoint({"elastic", *_OF_A_TASK})


def expand(document: Tree, now: float) -> dict[str, Tree]:
    """The jobspecs, by the name of their task or group. Times in the file count from `now`."""
    check_json(document, "")
    plain = copied(document)
    policies = plain.pop("policies", {})
    plain.setdefault("attributes", {})
    extras = [_take(task, f"tasks[{n}]") for n, task in enumerate(_listed(plain.get("tasks")))]
    elastic = dict(_take_elastic(plain.get("resources"), "resources"))
    check_jobspec(plain)
    names = [extra.get("name", f"task{index}") for index, extra in enumerate(extras)]
    if twice := [index for index, name in enumerate(names) if name in names[:index]]:
        refuse(f"tasks[{twice[0]}].name", f"{names[twice[0]]!r} is used twice")
    groups: dict[str, list[int]] = {}
    for index, extra in enumerate(extras):
        if extra.get("group") in names:
            refuse(f"tasks[{index}].group", f"{extra['group']!r} is the name of a task too")
        groups.setdefault(extra.get("group", names[index]), []).append(index)
    if len(groups) > MOST_JOBS:
        refuse("tasks", f"a file may have {MOST_JOBS} jobs at most")
    job_of = {names[index]: name for name, members in groups.items() for index in members}
    _check_size(len(groups), [plain["attributes"], policies])
    if isinstance(policies, dict) and "actions" in policies:
        labels = _tasks_by_label(plain["tasks"], names, job_of)
        policies["actions"] = with_labels_resolved(policies["actions"], labels)
        _check_size(len(groups), [plain["attributes"], policies])
    common, rules = _read_policies(policies, names, now)
    initial = {
        job_of[name] for name, extra in zip(names, extras, strict=True) if extra.get("initial")
    }
    # A deferral ends the wait for a `start`.
    gates = ("submit",) if "dependencies" in common else GATING_ACTIONS
    gated = {job_of[rule.target] for rule in rules if rule.action in gates} - initial
    initial |= cycle_openers(rules, job_of, groups.keys() - gated)
    jobs = {}
    for name, members in groups.items():
        job = jobs[name] = _job(plain, members, elastic)
        system = job["attributes"].setdefault("system", {})
        declared = system.pop("dependencies", [])  # set aside, since a rule may end a deferral
        timing = system.get("timing", {}) | common.get("timing", {})
        system |= copied(common) | ({"timing": timing} if timing else {})
        if extras[members[0]].keys() & {"name", "group"}:
            system["job"] = system.get("job", {}) | {"name": name}
        if rules:
            own = [names[index] for index in members]
            system["rules"] = {"tasks": own, "actions": policies["actions"]}
            _wait_for_rule(system, [rule for rule in rules if rule.target in own], name in initial)
        if declared:
            system["dependencies"] = [*declared, *system.get("dependencies", ())]
    if (
        all(job["attributes"]["system"].get("rules", {}).get("gated") for job in jobs.values())
        and not any(rule.trigger == "time" for rule in rules)
        and "deferred" not in policies
    ):
        refuse("policies.actions", "every task waits for a rule; give one of them initial: true")
    return jobs


def _check_size(jobs: int, shared: list[Any]) -> None:
    if jobs * count_values(shared) > MOST_VALUES:
        refuse("", f"with a copy for each job, it has more than {MOST_VALUES:,} values")


def _tasks_by_label(
    tasks: list[Tree], names: list[str], job_of: dict[str, str]
) -> dict[str, list[str]]:
    """One task for each job in that slot. A label that is also a task's name means the task."""
    found: dict[str, dict[str, str]] = {}
    for task, name in zip(tasks, names, strict=True):
        if task["slot"] not in job_of:
            found.setdefault(task["slot"], {}).setdefault(job_of[name], name)
    return {label: list(by_job.values()) for label, by_job in found.items()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _take(task: Any, place: str) -> Tree:
    extra = {key: task.pop(key) for key in _OF_A_TASK if isinstance(task, dict) and key in task}
    for key, value in extra.items():
        expect(value, f"{place}.{key}", _OF_A_TASK[key])
    return extra


def _take_elastic(vertices: Any, place: str) -> Iterator[tuple[int, tuple[Tree, str]]]:
    """Removes the `elastic` table of each outermost vertex, and yields it by the vertex's index."""
    for index, vertex in enumerate(_listed(vertices)):
        if isinstance(vertex, dict) and "elastic" in vertex:
            table, where = vertex.pop("elastic"), f"{place}[{index}].elastic"
            expect(table, where, dict)
            for key in {"grace", "reclaimable-after"} & table.keys():
                table[key] = seconds_at(table[key], f"{where}.{key}")
            check_elastic(table, where)
            if table.get("malleable") and "on-resize" not in table:
                refuse(where, "a malleable vertex needs on-resize: tasks, notify or restart")
            if table.get("malleable") and type(vertex.get("count")) is int:
                refuse(f"{place}[{index}].count", "a malleable vertex needs a range")
            yield index, (table, where)


def _job(document: Tree, members: list[int], elastic: dict[int, tuple[Tree, str]]) -> Tree:
    tasks = [document["tasks"][index] for index in members]
    labels = {slot["label"] for slot in slots_in(document["resources"])}
    for index, task in zip(members, tasks, strict=True):
        if task["slot"] not in labels:
            refuse(f"tasks[{index}].slot", f"no slot has the label {task['slot']!r}")
    wanted = {task["slot"] for task in tasks}
    kept = {
        n: v for n, vertex in enumerate(document["resources"]) if (v := _pruned(vertex, wanted))
    }
    job: Tree = copied(document | {"version": 1, "resources": list(kept.values()), "tasks": tasks})
    for table, place in (elastic[index] for index in kept if index in elastic):
        if len(wanted) > 1:
            refuse(place, "a group with several kinds of slot has no one size to change")
        job["attributes"].setdefault("system", {})["elastic"] = table
    return job


def _pruned(vertex: Tree, labels: set[str]) -> Tree | None:
    """The vertex without other jobs' slots. One with no slot, such as a pool, goes to every job."""
    if not (slots := slots_in([vertex])) or vertex.get("label") in labels:
        return vertex
    if labels.isdisjoint(slot["label"] for slot in slots):
        return None
    return vertex | {"with": [v for child in vertex["with"] if (v := _pruned(child, labels))]}


def _read_policies(policies: Any, names: list[str], now: float) -> tuple[Tree, tuple[Rule, ...]]:
    check_keys(policies, "policies", (), ("duration", "deferred", "deadline", "actions"))
    system: Tree = {}
    if "duration" in policies:
        system["duration"] = seconds_at(policies["duration"], "policies.duration")
    check_keys(deadline := policies.get("deadline", {}), "policies.deadline", (), _DEADLINES)
    after = {key: seconds_at(value, f"policies.deadline.{key}") for key, value in deadline.items()}
    timing = {_DEADLINES[key]: now + seconds for key, seconds in after.items()}
    delay = 0.0
    if (deferred := policies.get("deferred")) is not None:
        check_keys(deferred, "policies.deferred", ("type", "period"))
        delay = seconds_at(deferred["period"], "policies.deferred.period")
        if deferred["type"] == "reserve":
            timing["start-at"] = now + delay
        elif deferred["type"] == "start":
            system["dependencies"] = [{"scheme": "begin-time", "value": f"{now + delay:.3f}"}]
        else:
            refuse("policies.deferred.type", f"must be start or reserve, not {deferred['type']!r}")
    if "finish" in after and not system.get("duration"):
        refuse("policies.deadline.finish", "needs policies.duration")
    for key, seconds in after.items():
        if seconds <= delay + (system["duration"] if key == "finish" else 0):
            refuse(f"policies.deadline.{key}", "comes too soon for the job ever to meet it")
    rules = read_rules(policies.get("actions", []), names, "policies.actions")
    return system | ({"timing": timing} if timing else {}), rules


def _wait_for_rule(system: Tree, rules: list[Rule], initial: bool) -> None:
    """Makes a job wait for a rule that submits or starts it.

    If only `start` actions name it, its deferral becomes the time at which it stops waiting.
    """
    actions = {rule.action for rule in rules}
    if initial or actions.isdisjoint(GATING_ACTIONS):
        return
    system["rules"]["gated"] = True
    if "submit" not in actions and "dependencies" in system:
        system["rules"]["until"] = float(system.pop("dependencies")[0]["value"])
