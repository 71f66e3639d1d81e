"""`job list`, and `--max-running=all`."""

import json

import pytest

from support.steps import held


@pytest.fixture
def hr(simulated):
    """With 3 pending jobs, 2 running and 1 ended."""
    hr = simulated.start("--test-cores=2")
    hr.sh("true", name="ended").wait()
    for _ in range(2):
        hr.sh("sleep 999", name="running").wait_event("start")
    for _ in range(3):
        held(hr, name="pending")
    return hr


def listed(hr, *flags):
    return [json.loads(line) for line in hr("job", "list", *flags).stdout.splitlines()]


def test_each_line_has_the_id_and_just_the_attributes_asked_for(hr):
    jobs = hr.json("jobs", "-a", "--json")["jobs"]
    assert [job["id"] for job in listed(hr, "-a")] == [job["id"] for job in jobs]
    assert list(listed(hr, "-f", "completed")[0]) == ["id", "jobid", "name", "state", "result"]
    assert list(listed(hr, "--attrs=urgency")[0]) == ["id", "jobid", "urgency"]
    assert listed(hr, "--name=ended", "-a", "--attrs=all") == jobs[-1:]
    assert listed(hr, "--name=none") == []
    assert "no attribute 'colour'" in hr.refusal("job", "list", "--attrs=colour")


@pytest.mark.parametrize(("count", "pending", "ended"), [(2, 2, 0), (3, 3, 0), (4, 3, 1)])
def test_all_running_jobs_pass_the_overall_cap(hr, count, pending, ended):
    names = ["pending"] * pending + ["running"] * 2 + ["ended"] * ended
    flags = "-a", f"--count={count}", "--max-running=all"
    done = hr("jobs", *flags, "-no", "{name}")
    assert done.stdout.split() == [job["name"] for job in listed(hr, *flags)] == names
    assert ("was cut" in done.stderr) == (not ended)
    jobs = hr.instance.jobs(limit=count, max_running="all", states=["active", "inactive"])
    assert [job.name for job in jobs] == names
