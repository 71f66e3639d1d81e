"""What a version 2 file says under `attributes` holds beside its policies."""

import json

import pytest

RULE = {"trigger": "status", "name": "completed", "value": "a", "action": "start", "target": "b"}
DEFERRED = {"type": "start", "period": "1m"}


@pytest.mark.parametrize("policies", [{"deferred": DEFERRED}, {"actions": [RULE]}])
def test_dependencies_and_times_are_kept(hr, policies):
    jobspec = hr.json("submit", "--dry-run", "--dependency=afterok:12", "--kill-at=+1h", "true")
    tasks = [jobspec["tasks"][0] | {"name": name} for name in "ab"]
    policies = policies | {"deadline": {"start": "10m"}}
    text = json.dumps(jobspec | {"version": 2, "tasks": tasks, "policies": policies})
    first, second = hr("job", "submit", "--dry-run", input=text).stdout.splitlines()
    for system in (json.loads(line)["attributes"]["system"] for line in (first, second)):
        assert {"scheme": "afterok", "value": "12"} in system["dependencies"]
        assert system["timing"].keys() == {"kill-at", "start-by"}
