import json

import jsonschema
import pytest

from headrace import FormatError, RefusedError

from support.harness import await_lines
from support.paths import ROOT

SCHEMA = json.loads((ROOT / "docs" / "jobspec-v2.schema.json").read_text())


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4", config="[resources]\npools = {disk = 4}\n")


def task(name, script, **more):
    command = ["sh", "-c", script]
    return {"name": name, "slot": "one", "command": command, "count": {"per_slot": 1}, **more}


def document(*tasks, slot=None, **policies):
    vertex = {"type": "slot", "label": "one", "count": 1, "with": [{"type": "core", "count": 1}]}
    resources = [vertex | (slot or {})]
    return {"version": 2, "resources": resources, "tasks": list(tasks), "policies": policies}


def submit(hr, *tasks, **more):
    jsonschema.validate(spec := document(*tasks, **more), SCHEMA)
    (hr.cwd / "flow.json").write_text(json.dumps(spec))
    return hr.instance.submit_file("flow.json")


def after(source, status, target, **more):
    trigger = {"trigger": "status", "name": status, "value": source}
    return trigger | {"action": "submit", "target": target, **more}


def metric(name, action, target, **more):
    return {"trigger": "metric", "name": name, "action": action, "target": target, **more}


def test_a_value_is_a_floor_for_failing_and_a_ceiling_for_growing(hr):
    rules = [metric("fit", "fail", "one", value=0.5), metric("fit", "grow:1", "one", value=0.9)]
    jobs = submit(hr, task("a", "sleep 999"), task("b", "sleep 999"), actions=rules)
    for job in jobs:
        job.wait_event("start")
    jobs[0].report_metrics({"fit": 0.7})
    assert not any(event.name == "rule" for job in jobs for event in job.events())
    jobs[0].report_metrics({"fit": 0.95})
    assert [job.resources().ncores for job in jobs] == [2, 2]
    jobs[0].report_metrics({"fit": 0.4})
    assert [job.wait().exception.type for job in jobs] == ["rule", "rule"]


def test_a_cycle_begins_with_the_task_that_its_first_rule_watches(hr):
    tasks = [task(name, f"echo {name} >> log; {end}") for name, end in ("a:", "c:")]
    tasks += [task("b", "echo b >> log; false"), task("apart", "true")]
    rules = [after("c", "completed", "c"), after("b", "fail", "a"), after("a", "completed", "b")]
    submit(hr, *tasks, actions=[*rules, after("a", "canceled", "c")])
    hr("queue", "drain")
    assert (hr.cwd / "log").read_text().split() == list("bab")


@pytest.mark.parametrize(("bound", "fires"), [("100s", True), ("2m", False)])
def test_the_mean_duration_is_that_of_a_running_jobs_ended_tasks(make_model, bound, fires):
    model, rule = make_model(cores=4), metric("mean-duration", "grow:1", "t", value=bound)
    system = {"elastic": {"on-resize": "tasks"}, "rules": {"tasks": ["t"], "actions": [rule]}}
    job = model.start(ntasks=3, system=system)
    for seconds in (90, 40):
        assert not model.events(job, "rule")
        model.tick(seconds)
        model.agents[0].exit(next(iter(model.agents[0].running)))
        model.settle()
    assert [event.context["cause"] for event in model.events(job, "rule")] == [
        "mean-duration was 110"
    ] * fires
    assert [event.context.keys() - {"R"} for event in model.events(job, "release")] == [
        {"ranks", "final"}
    ] * 2
    assert {event.context["ranks"] for event in model.events(job, "release")} == {"0"}


def test_a_cycle_runs_to_its_limit_through_a_restart(hr):
    gate = hr.gate()
    tasks = task("a", f"echo a >> log; {gate.wait}", initial=True), task("b", "echo b >> log")
    rules = [after("a", "completed", "b", limit=9), after("b", "completed", "a", limit=2)]
    submit(
        hr, *tasks, task("unwanted", "false"), actions=[*rules, after("a", "failed", "unwanted")]
    )
    for _ in range(3):
        gate.open()
        hr.kill_manager()
    (dag,) = hr.instance.dags()
    hr("dag", "wait", dag.name)
    assert (hr.cwd / "log").read_text().split() == list("ababab")


def test_time_shrinks_a_task(hr):
    rule = {"trigger": "time", "value": "0.1s", "action": "shrink:1", "target": "t"}
    slot = {"count": 3, "elastic": {"on-resize": "tasks"}}
    (job,) = submit(hr, task("t", "sleep 999"), slot=slot, actions=[rule])
    job.wait_event("shrink")
    assert job.resources().ncores == 2


def test_a_rule_borrows_at_set_times_through_a_restart(hr):
    rule = {"trigger": "time", "value": "1m", "action": "grow:disk=3", "target": "t"}
    (job,) = submit(hr, task("t", "sleep 150"), actions=[rule | {"for": "10s", "limit": 9}])
    job.wait_event("grow")
    hr.kill_manager()
    job.wait()
    held = [h for h in job.resource_history() if h.event in ("grow", "shrink")]
    assert [h.pools for h in held] == [{"disk": 3}, {}] * 2
    assert held[3].timestamp - held[2].timestamp == pytest.approx(10, abs=0.1)


def test_a_rule_for_an_unknown_pool_is_refused(hr):
    rule = {"trigger": "time", "value": "1m", "action": "grow:tape=3", "target": "t"}
    with pytest.raises(RefusedError, match="has no 'tape'"):
        submit(hr, task("t", "true"), actions=[rule])


def test_a_group_is_one_job(hr):
    tasks = [task(name, f"echo {name} $FLUX_JOB_SIZE", group="pair") for name in ("x", "y")]
    pair, alone = submit(hr, *tasks, task("z", "true"))
    assert sorted(await_lines(pair, 2)) == ["x 2", "y 2"]
    assert (pair.info().name, alone.info().name) == ("pair", "z")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"actions": [after("t", "completed", "nobody")]}, "policies.actions[0].target: no task"),
        ({"actions": [metric("loss", "submit", "t", above=1)]}, "initial: true"),
        ({"actions": [metric("loss", "fail", "t", value=1, above=2)]}, "or else value"),
        ({"actions": [metric("loss", "fail", "t", value="1s")]}, "value: must be a number"),
        ({"duration": "2h", "deadline": {"finish": "1h"}}, "policies.deadline.finish"),
        (
            {"deferred": {"type": "start", "period": "2h"}, "deadline": {"start": "1h"}},
            "policies.deadline.start",
        ),
        ({"slot": {"count": {"min": 4, "max": 2}}}, "resources[0].count"),
        ({"slot": {"elastic": {"malleable": True}}}, "resources[0].elastic"),
    ],
)
def test_a_fault_is_refused_with_its_place(hr, more, words):
    with pytest.raises(FormatError, match=r"flow\.json: ") as caught:
        submit(hr, task("t", "true"), **more)
    assert words in str(caught.value)
