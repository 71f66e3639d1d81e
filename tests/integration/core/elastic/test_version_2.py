import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from headrace import Result

from support.harness import event_names
from support.paths import ROOT

SCHEMA = json.loads((ROOT / "docs" / "jobspec-v2.schema.json").read_text())


@pytest.fixture
def hr(hr):
    return hr.start("--test-cores=4")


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


def test_the_manuals_example_and_the_pool_follow_the_schema(hr):
    text = (ROOT / "docs/jobspec-v2.md").read_text().split("```yaml\n")[1].split("```")[0]
    for source in (text, (ROOT / "examples" / "worker_pool" / "pool.yaml").read_text()):
        jsonschema.validate(YAML(typ="safe").load(source), SCHEMA)
    assert len(hr("job", "submit", input=text).stdout.split()) == 2
    (dag,) = hr.instance.dags()
    assert dag.name.startswith("stdin-")


def test_a_metric_fails_a_task_and_the_firing_is_an_event(hr):
    rule = {"trigger": "metric", "name": "accuracy", "below": 0.5, "action": "fail", "target": "t"}
    script = "headrace job metric accuracy=0.9 && headrace job metric accuracy=0.4; sleep 999"
    (job,) = submit(hr, task("t", script), actions=[rule])
    assert job.wait().result is Result.FAILED
    assert "accuracy was 0.4" in job.why()
    assert event_names(job).count("rule") == 1


def test_a_file_is_taken_whole_or_not_at_all(hr):
    spec = document(task("fits", "true"), task("huge", "true", slot="many"))
    spec["resources"].append(spec["resources"][0] | {"label": "many", "count": 99})
    assert "99" in hr.refusal("job", "submit", input=json.dumps(spec))
    assert hr.instance.last() == []
