"""The `learned` policy: what it predicts, and what predictions may and may not do."""

from types import SimpleNamespace

import pytest

from headrace.client.jobspec.building import build_template
from headrace.formats.jobid import JobID
from headrace.model.job.urgency import DEFAULT
from headrace.server.stored_history import StoredHistory

HOUR = 3600
limited_or_not = pytest.mark.parametrize("limit", [10 * HOUR, 0])


def start(model, name, limit=0, system=(), **options):
    return model.start(command=(name,), system={"duration": limit, **dict(system)}, **options)


def teach(model, name, seconds, limit=0, **options):
    job = start(model, name, limit, **options)
    model.tick(seconds)
    model.finish(job)


def why(model, job_id):
    history = StoredHistory(SimpleNamespace(store=model.store, database=model.database))
    return model.face.explain(model.core.jobs[job_id], history, model.now, True, True)


def predicted(model, name, limit=0, **options):
    job = start(model, name, limit, **options)
    seconds = why(model, job).get("predicted_runtime")
    model.cancel(job)
    model.settle()
    return seconds


def test_the_latest_two_of_the_users_most_alike_jobs_predict(make_model):
    model = make_model(policy="learned", cores=4)
    for seconds in (500, 10, 30):
        teach(model, "solve", seconds, HOUR)
    teach(model, "solve", 100, HOUR, ntasks=2)
    assert predicted(model, "solve", HOUR) == 20
    assert predicted(model, "solve", HOUR) == 20  # the canceled job has taught nothing
    assert predicted(model, "solve", HOUR, ntasks=2) == 100
    assert predicted(model, "solve", HOUR, ntasks=3) == 65
    assert predicted(model, "solve") == 65
    assert predicted(model, "solve", 2 * HOUR) is None
    assert predicted(model, "other", HOUR) is None
    assert predicted(model, "solve", HOUR, userid=4242) is None


def test_it_knows_what_ran_before_it_was_loaded_and_before_a_restart(make_model):
    model = make_model(policy="easy")
    teach(model, "solve", 10)
    model.core.policy.load("learned")
    teach(model, "solve", 30)
    assert predicted(model, "solve") == 20
    model.restart()
    model.connect_all()
    assert predicted(model, "solve") == 20


@limited_or_not
def test_the_smallest_goes_first_but_not_before_a_more_urgent_one(make_model, limit):
    model = make_model(policy="learned", cores=1)
    teach(model, "long", 900, limit), teach(model, "short", 9, limit)
    first, long, short = (start(model, name, limit) for name in ("long", "long", "short"))
    assert f"behind 1 queued job, first {JobID(short)} (short)" in why(model, long)["why"]
    assert why(model, short)["estimate"] < why(model, long)["estimate"]
    urgent = start(model, "long", limit, urgency=DEFAULT + 1)
    for job in (first, urgent, short, long):
        assert model.running() == [job]
        model.tick(900)
        model.finish(job)


def blocked(make_model, limit, blocker_limit=600):
    """Of four cores, two are held for 600 s, and a small job waits for all four."""
    model = make_model(policy="learned", cores=4)
    for name, seconds in (("quick", 60), ("slow", 900)):
        teach(model, name, seconds, limit)
    teach(model, "blocker", 600, blocker_limit, ntasks=2)
    return (
        model,
        start(model, "blocker", blocker_limit, ntasks=2),
        start(model, "wide", 1, ntasks=4),
    )


@pytest.mark.parametrize(("limit", "blocker_limit"), [(10 * HOUR, 600), (0, 600), (0, 0)])
def test_what_is_predicted_to_end_in_time_is_backfilled(make_model, limit, blocker_limit):
    model, blocker, _ = blocked(make_model, limit, blocker_limit)
    start(model, "slow", limit), start(model, "unknown", limit)
    assert model.running() == [blocker]
    assert start(model, "quick", limit) in model.running()


def test_a_prediction_ends_no_job(make_model):
    model, blocker, wide = blocked(make_model, 10 * HOUR)
    quick = start(model, "quick", 10 * HOUR)
    assert model.job(quick).attempt.limit.expiration == model.now + 10 * HOUR
    model.finish(blocker)
    model.tick(9 * HOUR)
    assert model.drain() == [quick, wide]


def test_no_prediction_risks_a_more_urgent_job(make_model):
    model, blocker, wide = blocked(make_model, 10 * HOUR)
    model.set_urgency(wide, DEFAULT + 1)
    start(model, "quick", 10 * HOUR)
    assert model.running() == [blocker]


def test_no_prediction_risks_a_start_at(make_model):
    model, blocker, _ = blocked(make_model, 10 * HOUR)
    start(model, "timed", 60, {"timing": {"start-at": model.now + HOUR}}, ntasks=4)
    start(model, "quick", 10 * HOUR)
    assert model.running() == [blocker]


@limited_or_not
def test_a_stream_of_small_jobs_starves_nobody(make_model, limit):
    model = make_model(policy="learned", cores=2)
    teach(model, "small", 200, limit)
    start(model, "small", limit)
    model.tick(100)
    start(model, "small", limit)
    wide, submitted = start(model, "wide", limit, ntasks=2), model.now
    assert "smaller jobs may go first for another 1h" in why(model, wide)["why"]
    while wide not in model.running():
        assert model.now - submitted <= HOUR + 200
        start(model, "small", limit)
        model.tick(100)
        model.finish(model.running()[0])
    assert model.now - submitted >= HOUR


def test_a_job_gets_its_turn_though_nothing_else_happens(make_model):
    model = make_model(policy="learned", cores=2)
    service, _ = start(model, "service"), start(model, "filler")
    old = start(model, "old")
    model.tick(60)
    start(model, "wide", 1, ntasks=2)
    model.finish(model.running()[1])
    assert model.running() == [service]
    model.tick(HOUR)
    model.settle()
    assert model.running() == [service, old]


def either(model, name, limit, **other):
    template = build_template({"time_limit": limit, "alternatives": [other]})
    return start(model, name, limit, template["attributes"]["system"])


def test_a_job_with_equivalent_requests_is_backfilled_only_by_its_limits(make_model):
    model = make_model(policy="learned", cores=4)
    teach(model, "short", 10, 10 * HOUR)
    holder = start(model, "holder", HOUR, ntasks=2)
    start(model, "wide", 1, ntasks=4)
    either(model, "short", 10 * HOUR, ntasks=2)
    assert model.running() == [holder]
    passing = either(model, "short", 10 * HOUR, ntasks=2, time_limit=60)
    assert model.running() == [holder, passing] and model.job(passing).attempt.shape == 1


def test_a_run_teaches_about_the_request_that_was_granted(make_model):
    model = make_model(policy="learned", cores=4)
    teach(model, "solve", 10, HOUR, ntasks=4)
    other = build_template({"alternatives": [{"ntasks": 1, "time_limit": 3 * HOUR}]})
    slow = {"alternatives": other["attributes"]["system"]["alternatives"]}
    start(model, "holder")
    teach(model, "solve", 500, HOUR, ntasks=4, system=slow)
    for _ in range(2):
        assert predicted(model, "solve", HOUR, ntasks=4, system=slow) == 500  # as it runs
        assert predicted(model, "solve", HOUR, ntasks=4) == 10
        assert predicted(model, "solve", 3 * HOUR) == 500
        model.restart()
        model.connect_all()


def test_a_job_at_its_users_limit_is_not_told_of_smaller_jobs(make_model):
    model = make_model(policy="learned", rules={"limits": {"per-user": {"running-jobs": 1}}})
    start(model, "first")
    facts = why(model, start(model, "second"))
    assert facts["reason"] == "user-limit"
    assert "smaller jobs" not in facts["why"]
