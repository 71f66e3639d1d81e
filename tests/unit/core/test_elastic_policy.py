"""The manager's decisions about sizes and times, on a virtual clock."""

import pytest

from headrace.model.job.states import RUN, SCHED, Result

from support.elastic import malleable, pass_time, size, timed


def test_what_is_spare_is_shared_by_weight(make_model):
    model = make_model(cores=10)
    light, heavy = malleable(model, "1-10"), malleable(model, "1-10", weight=3)
    model.settle()
    assert (size(model, light), size(model, heavy)) == (3, 7)


def test_it_shrinks_only_when_that_starts_a_job_and_the_cores_are_kept_for_it(make_model):
    model = make_model(cores=8, policy="easy")
    model.lingering = True
    pool = malleable(model, "2-8")
    model.settle()
    too_wide = model.start(ntasks=7)
    assert "shrink-request" not in model.names(pool)
    model.cancel(too_wide)
    wanted = model.start(ntasks=6)
    small = model.start(system={"duration": 1})
    agent = model.agents[0]
    for key in [key for key, launch in agent.running.items() if launch.groups[0].ranks[0] >= 2]:
        assert model.job(wanted).state is SCHED
        agent.exit(key, 143)
        model.settle()
    assert (size(model, pool), model.job(wanted).state, model.job(small).state) == (2, RUN, SCHED)


def test_it_grows_back_only_after_the_interval_and_to_an_allowed_size(make_model):
    model = make_model(cores=7)
    pool = malleable(model, "1-16:2:*")
    model.settle()
    other = model.start(ntasks=4)
    assert size(model, pool) == 2
    model.finish(other)
    assert size(model, pool) == 2
    pass_time(model, 6)
    assert size(model, pool) == 4


def test_a_growth_is_kept_until_it_is_reclaimable(make_model):
    model = make_model(cores=4)
    malleable(model, "1-4", **{"reclaimable-after": 100})
    model.settle()
    waiting = model.start()
    assert model.job(waiting).state is SCHED
    pass_time(model, 101)
    assert model.job(waiting).state is RUN


def test_an_equivalent_shape_is_used_if_it_starts_sooner(make_model):
    model = make_model(cores=4, gpus=1)
    model.start(gpus_per_task=1)
    other = [{"type": "slot", "count": 1, "label": "task", "with": [{"type": "core", "count": 3}]}]
    job = model.start(gpus_per_task=1, system={"or-resources": [other]})
    assert size(model, job) == 3


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
def test_a_reservation_is_kept_clear(make_model, policy):
    model = make_model(cores=2, policy=policy)
    booked = timed(model, 2, 50, start_at=100)
    short, long = (model.start(system={"duration": limit}) for limit in (90, 200))
    assert model.running() == [short]
    model.finish(short)
    pass_time(model, 100)
    assert (model.running(), model.job(long).state) == ([booked], SCHED)


@pytest.mark.parametrize(
    ("timing", "result", "seconds"),
    [
        ({"start_by": 60}, Result.FAILED, 60),
        ({"finish_by": 60}, Result.FAILED, 50),
        ({"kill_at": 60}, Result.FAILED, 60),
        ({"start_at": 60, "if_late": "cancel"}, Result.CANCELED, 62),
    ],
)
def test_a_missed_time_ends_the_job_even_after_a_restart(make_model, timing, result, seconds):
    model = make_model()
    model.start()
    job = timed(model, 1, 10, **timing)
    model.restart()
    model.connect_all()
    pass_time(model, seconds - 1)
    assert model.job(job).state is SCHED
    pass_time(model, 1.5)
    assert model.job(job).result is result


def test_only_as_many_jobs_are_preempted_as_are_needed_and_only_when_ripe(make_model):
    model = make_model(cores=3)
    jobs = [model.start(system={"preemptible-after": 60, "requeue": True}) for _ in range(3)]
    urgent, equal = model.start(urgency=20), model.start()
    assert model.running() == jobs
    pass_time(model, 61)
    assert urgent in model.running() and equal not in model.running()
    assert sum("requeue" in model.names(job) for job in jobs) == 1


@pytest.mark.parametrize("booked_first", [True, False])
def test_loans_are_called_in_a_grace_ahead_of_a_reservation(make_model, booked_first):
    model = make_model(cores=8, policy="easy")
    booked = booked_first and timed(model, 4, 50, start_at=100)
    pool = model.start(ntasks="1-8", system={"elastic": {"malleable": True, "on-resize": "tasks"}})
    booked = booked or timed(model, 4, 50, start_at=100)
    assert size(model, pool) == 8
    for seconds in (71, 20):
        pass_time(model, seconds)
        assert size(model, pool) == 4
    pass_time(model, 9)
    assert model.job(booked).state is RUN


def test_a_longer_limit_does_not_pass_the_deadline(make_model):
    model = make_model()
    job = timed(model, 1, 10, finish_by=60)
    model.set_duration(job, 3600)
    pass_time(model, 55)
    assert model.job(job).state is RUN
    pass_time(model, 6)
    assert model.job(job).fatal.type == "deadline"


def test_a_node_that_starts_after_the_job_has_shrunk_is_bound_to_what_is_left(make_model):
    model = make_model(nodes=2, cores=2)
    job = model.submit(ntasks=4)
    model.step()
    model.face.controls.shrink(model.face.jobs[job], "job", 1, confirmed=True)
    model.settle()
    assert model.agents[1].bound == {job: (0,)}
    assert model.running() == [job]
