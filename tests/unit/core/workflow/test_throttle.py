"""`--throttle`."""

import pytest

from headrace import Jobspec

from support.steps import fates, held, release, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def test_a_place_is_passed_on_however_its_holder_ends(hr):
    ids = hr.submit("--cc=1-5", "--throttle=2", "--urgency=hold", "false").split()
    a, b, c, d, e = jobs = list(map(hr.instance.job, ids))
    b.wait_event("depend")
    assert waiting(c, d, e)
    a.cancel()
    c.wait_event("depend")
    assert waiting(d, e)
    d.cancel()
    release(b)
    e.wait_event("depend")
    release(c, e)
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
