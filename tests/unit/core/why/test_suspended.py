import pytest


def test_why_and_the_listing_follow_a_suspension(simulated):
    hr = simulated.start("--test-cores=1")
    job, other = hr.sh("sleep 30", time_limit=40), hr.sh("sleep 50")
    job.wait_event("start")
    hr("job", "suspend", "-m", "for lunch", job.id)
    assert "(for lunch), with " in job.why() and "`headrace job resume" in job.why()
    shown = hr.info(job.id)
    assert (shown["state"], shown["activity"]) == ("RUN", "suspended")
    assert shown["annotations"]["suspended"]["by"] == "user"
    assert f"waits for its cores, in use by {other.id}" in hr("job", "resume", job.id).stderr
    assert other.wait().success and job.wait().success
    assert job.info().core_seconds == pytest.approx(30, abs=1)


def test_why_tells_of_turns(simulated):
    hr = simulated.start("--test-cores=1", config="scheduler.time-slice = '10s'")
    first, second, third = (hr.sh("sleep 25", time_limit=30) for _ in range(3))
    first.wait_event("suspend")
    assert f"gave its turn to {second.id}" in first.why() and "whose turn ends in" in first.why()
    assert "it gets turns of 10s once" in third.why()
    assert all(job.wait().success for job in (first, second, third))


def test_short_jobs_do_not_keep_a_suspended_one_waiting(simulated):
    hr = simulated.start("--test-cores=1")
    job = hr.sh("sleep 5")
    job.wait_event("start")
    job.suspend()
    short = [hr.sh("true") for _ in range(60)]
    short[20].wait()
    job.resume()
    assert job.wait().t_inactive < short[-1].wait().t_run


def test_an_exit_timeout_does_not_count_a_suspension(simulated):
    hr = simulated.start("--test-cores=3")
    job = hr.sh('[ "$FLUX_TASK_RANK" = 0 ] || sleep 5', ntasks=2, options={"exit-timeout": 10})
    assert hr.sh("sleep 1").wait().success
    job.suspend()
    assert hr.sh("sleep 30").wait().success
    job.resume()
    assert job.wait().success
