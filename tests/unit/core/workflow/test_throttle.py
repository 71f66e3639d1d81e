"""`--throttle`."""

from itertools import pairwise

import pytest

from headrace import Jobspec

from support.steps import fates, held, release, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def test_a_place_is_passed_on_however_its_holder_ends(hr):
    hr("queue", "stop")
    ids = hr.submit("--cc=1-5", "--throttle=2", "false").split()
    a, b, c, d, e = jobs = list(map(hr.instance.job, ids))
    b.wait_event("depend")
    assert waiting(c, d, e)
    a.cancel()
    c.wait_event("depend")
    assert waiting(d, e)
    d.cancel()
    hr("queue", "start")
    assert fates(*jobs) == ["canceled", "failed", "failed", "canceled", "failed"]


def test_a_job_that_waits_for_something_else_takes_no_place(hr):
    producer = held(hr, makes="s")
    jobspecs = [Jobspec.from_command(["true"], needs="s"), Jobspec.from_command(["true"])]
    blocked, free = hr.instance.submit_many(jobspecs, throttle=1)
    assert free.wait().success
    release(producer)
    assert blocked.wait().success


def test_a_limit_of_zero_is_refused(hr):
    assert "throttle" in hr("submit", "--cc=1-2", "--throttle=0", "true", status=None).stderr
    assert hr.instance.last() == []


@pytest.mark.parametrize("restart", [False, True])
def test_a_held_job_gives_up_its_turn_and_waits_for_another(hr, restart):
    hr("queue", "stop")
    ids = hr.submit("--cc=1-4", "--throttle=1", "sleep", "60").split()
    queued, depending, third, last = map(hr.instance.job, ids)
    depending.set_urgency("hold")
    queued.set_urgency("hold")
    assert "waits for its release" in depending.why()
    hr("queue", "start")
    third.wait_event("start")
    release(depending, queued)
    if restart:
        hr.kill_manager()
    hr("update", queued.id, "duration=1h")
    assert "another turn under --throttle=1" in queued.why()
    assert last.wait(600).success
    runs = [job.info() for job in (third, queued, depending, last)]
    assert all(one.t_cleanup <= other.t_run for one, other in pairwise(runs))
    assert "for its throttle" in queued.why()
