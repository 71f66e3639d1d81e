"""`why`, in every state."""

import pytest

from headrace import Jobspec

from support.steps import held


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


@pytest.mark.filterwarnings("ignore:the DAG")
def test_a_waiting_job_names_what_it_waits_for(hr):
    mesh = held(hr, name="mesh", makes="grid")
    held(hr, dag="d")
    hr.sh("true", makes="db")
    held(hr, needs="db").wait_event("depend")
    throttled = hr.instance.submit_many([Jobspec.from_command(["true"])] * 2, urgency=0, throttle=1)
    cases = {
        mesh: f"is held; `headrace job urgency {mesh.id} default`",
        hr.sh("true", dependencies=f"afterok:{mesh.id}"): f"{mesh.id} (mesh, held) to succeed",
        hr.sh("true", needs="grid"): f"1 producer of grid, namely {mesh.id} (mesh, held)",
        hr.sh("true", updates="db"): "1 earlier reader of db",
        hr.sh("true", dependencies="dag:d"): "`headrace dag close d`",
        hr.sh("true", name="mesh", dependencies="singleton"): "1 other job named mesh",
        hr.sh("true", begin_time=4e9): "its begin time",
        throttled[1]: "--throttle=1",
    }
    lines = hr("why", *(job.id for job in cases)).stdout.splitlines()
    for words, line in zip(cases.values(), lines, strict=True):
        assert words in line


def test_a_job_behind_a_running_one_has_an_estimate_from_its_limit(hr):
    big = hr.sh("sleep 999", name="big", cores_per_task=4, time_limit="1h")
    big.wait_event("start")
    queued, second = hr.sh("true", name="next"), hr.sh("true")
    assert "has been running on node0" in big.why() and "of its limit left" in big.why()
    assert f"waits for 1 core, in use by {big.id} (big)" in queued.why()
    assert f"behind 1 queued job, first {queued.id} (next)" in second.why()
    assert 0 < hr.json("why", "--json", queued.id)["estimate"] <= 3600


@pytest.mark.parametrize("scheme", ["afterok", "string"])
def test_a_dependent_has_an_estimate_from_the_limit_of_the_job_that_it_waits_for(hr, scheme):
    producer = hr.sh("sleep 999", time_limit="1h", makes="s")
    producer.wait_event("start")
    job = hr.sh("true", dependencies=f"{scheme}:{'s' if scheme == 'string' else producer.id}")
    assert "the estimate is" in job.why()


def test_a_job_between_attempts_says_how_the_last_ended(hr):
    job = hr.sh("exit 75", retries=1, retry_delay="1h")
    job.wait_event("requeue")
    assert "exited with code 75 in attempt 1, and waits out its retry delay" in job.why()


def test_a_knock_on_failure_shows_the_root_causes_last_stderr(hr):
    root = hr.sh("seq 5 >&2; exit 2", name="mesh", makes="a")
    hr.sh("true", needs="a", makes="b")
    last = hr.sh("true", needs="b")
    last.wait()
    facts = hr.json("why", "--json", last.id)
    assert (facts["root_cause"], facts["stderr"]) == (str(root.id), ["3", "4", "5"])
    assert "(mesh) exited with code 2" in facts["why"]
    rerun = hr.instance.rerun(root)[root.id]
    assert f"it was rerun as {rerun.id}" in root.why()


def test_an_unknown_id_is_refused(hr):
    assert "no such job" in hr.refusal("why", "12345")


def test_the_job_that_never_started_is_told_apart_from_the_root_cause(hr):
    root = hr.sh("exit 1")
    middle = hr.sh("true", dependencies=f"afterok:{root.id}")
    last = hr.sh("true", dependencies=f"afterok:{middle.id}")
    last.wait()
    assert last.why().endswith(f"{root.id} (sh) exited with code 1; {middle.id} never started")
