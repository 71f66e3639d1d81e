"""Time limits, and changing them while the job runs."""

import math

from support.harness import event_names


def test_a_job_that_catches_the_signal_and_exits_0_has_still_timed_out(hr):
    done = hr("run", "-t1s", "sh", "-c", "trap 'exit 0' ALRM; sleep 999 & wait", status=None)
    (job,) = hr.instance.last()
    assert job.info().result == "TIMEOUT"
    assert done.returncode != 0
    assert "time" in done.stderr
    hr("job", "status", job.id, status=done.returncode)
    hr("job", "attach", job.id, status=done.returncode)


def test_a_job_that_ignores_its_time_limit_is_killed(hr):
    hr.start(config='[node]\nkill-grace = "0.2s"')
    info = hr.sh("trap '' ALRM TERM; exec sleep 999", time_limit=1).wait()
    assert (info.result, info.returncode) == ("TIMEOUT", 137)


def test_a_job_on_several_nodes_times_out_once(hr):
    hr.start("--test-size=2", "--test-cores=1")
    job = hr.instance.submit(["sleep", "999"], nodes=2, time_limit=0.2)
    assert job.wait().result == "TIMEOUT"
    assert event_names(job).count("exception") == 1


def test_an_extended_job_outlives_its_first_limit(hr):
    hr.start("--test-size=1", "--test-cores=2")
    gate = hr.gate()
    job = hr.sh(gate.wait, time_limit=3)
    job.wait_event("start")
    job.update(duration="+1h")
    witness = hr.instance.submit(["sleep", "999"], time_limit=3)
    assert witness.wait().result == "TIMEOUT"
    assert job.info().state == "RUN"
    gate.open()
    assert job.wait().success
    first, last = (job.resource_set(base=base)["execution"] for base in (True, False))
    assert math.isclose(last["expiration"] - first["expiration"], 3600, abs_tol=0.01)


def test_the_limit_does_not_run_while_the_job_is_pending(hr):
    held = hr.sh("true", time_limit=60, urgency="hold")
    assert held.info().expiration is None
    held.set_urgency("default")
    info = held.wait()
    assert math.isclose(info.expiration, info.t_run + 60, abs_tol=0.01)


def test_a_limit_can_be_lifted(hr):
    job = hr.instance.submit(["sleep", "999"], time_limit="1h")
    job.wait_event("start")
    assert 0 < job.time_left() <= 3600
    hr("update", job.id, "duration=inf")
    assert job.time_left() == math.inf


def test_a_job_reads_and_extends_its_own_limit(hr):
    script = "headrace job timeleft; headrace update self duration=+1h; headrace job timeleft"
    before, after = map(int, hr("run", "-t1:00:00", "sh", "-c", script).stdout.split())
    assert 0 < before <= 3600 < after <= 7200
