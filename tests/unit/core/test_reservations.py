"""A --start-at in company: with preemption, with dependencies, and what is said of it."""

import pytest

from headrace.formats.jobid import JobID
from headrace.model.job.states import RUN, SCHED

from support.elastic import malleable, pass_time, timed
from support.model import START

PREEMPTIBLE = {"preemptible-after": 0, "requeue": True, "elastic": {"grace": 5}}


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_victim_is_preempted_a_grace_ahead_and_nothing_slips_in(make_model, restarts):
    model = make_model(cores=3, policy="easy")
    model.lingering = True
    victim = model.start(ntasks=2, system=PREEMPTIBLE | {"duration": 1000})
    booked = timed(model, 3, 10, urgency=20, start_at=100, if_late="cancel")
    if restarts:
        model.restart()
        model.connect_all()
        model.settle()
    filler = model.start(system={"duration": 500})
    pass_time(model, 94)
    assert (model.events(victim, "abort"), model.job(filler).state) == ([], SCHED)
    pass_time(model, 6)
    assert model.events(victim, "abort")[0].timestamp == pytest.approx(START + 95, abs=0.01)
    model.finish(victim, 143)
    assert model.running() == [booked]


def test_nobody_is_preempted_for_a_reservation_that_no_longer_needs_it(make_model):
    model = make_model(cores=2, policy="easy")
    victim, rigid = model.start(system=PREEMPTIBLE), model.start()
    canceled, kept = (timed(model, 1, 10, urgency=20, start_at=time) for time in (50, 100))
    model.cancel(canceled)
    pass_time(model, 60)
    model.finish(rigid)
    pass_time(model, 41)
    assert (model.running(), model.events(victim, "abort")) == ([victim, kept], [])


def test_a_job_that_suspends_runs_until_the_very_time(make_model):
    model = make_model(cores=1)
    victim = model.start(system={"on-preempt": "suspend"})
    booked = timed(model, 1, 10, urgency=20, start_at=100)
    pass_time(model, 99)
    assert not model.job(victim).current.suspension
    pass_time(model, 1.1)
    assert model.job(victim).current.suspension and model.job(booked).state is RUN


def after(job):
    return {"dependencies": [{"scheme": "afterok", "value": str(job)}]}


@pytest.mark.parametrize("restarts", [False, True])
def test_it_reserves_while_it_waits_for_a_dependency(make_model, restarts):
    model = make_model(cores=2, policy="easy")
    first = model.start(system={"duration": 50})
    booked = timed(model, 2, 10, system=after(first), start_at=100)
    if restarts:
        model.restart()
        model.connect_all()
    model.start(system={"duration": 500})
    assert model.running() == [first]
    model.finish(first)
    pass_time(model, 100.1)
    assert model.running() == [booked]


def test_a_reservation_lapses_if_its_dependency_is_late(make_model):
    model = make_model(cores=2, policy="easy")
    first = model.submit(urgency=0)
    booked = timed(model, 2, 10, system=after(first), start_at=100)
    model.set_urgency(first, 16)
    pass_time(model, 103)
    assert model.running() == [first]
    model.finish(first)
    assert model.running() == [booked]


def test_a_loan_that_cannot_be_back_in_time_is_a_risk(make_model):
    model = make_model(cores=4)
    malleable(model, "1-4", grace=30)
    model.settle()
    for seconds, is_tight in ((10, True), (100, False)):
        job = model.submit(system={"duration": 5, "timing": {"start-at": START + seconds}})
        assert bool(model.face.reservation_warnings([job])) is is_tight


def test_a_reservation_behind_a_job_with_no_limit_is_at_risk(hr):
    holder = hr.sh("sleep 999", ntasks=2, name="endless")
    holder.wait_event("start")
    done = hr("submit", "-n4", "-t10s", "--start-at=+1m", "true")
    cause = f"at risk, since {JobID(holder.id)} (endless) has no time limit"
    assert cause in done.stderr and cause in hr("why", done.stdout.strip()).stdout


def test_why_names_the_reservation_that_a_job_waits_behind(hr):
    done = hr("submit", "-n4", "-t10s", "--start-at=+1m", "true")
    booked = done.stdout.strip()
    assert not done.stderr and "risk" not in hr("why", booked).stdout
    assert f"after the reservation of {booked}" in hr.sh("true").why()
    hr.sh("sleep 999", ntasks=4, time_limit=30).wait_event("start")
    assert f"after the reservation of {booked}" in hr.sh("true", time_limit=100, urgency=20).why()
    assert "earlier reservation" in hr("submit", "-t10s", "--start-at=+65s", "true").stderr


def test_it_waits_a_moment_for_its_victims_last_node_and_calls_in_no_loan(make_model):
    model = make_model(nodes=3, cores=2, policy="easy")
    model.lingering = True
    victim, pool = model.start(nodes=2, system=PREEMPTIBLE), malleable(model, "1-2")
    booked = timed(model, 3, 10, urgency=20, start_at=100)
    pass_time(model, 100.1)
    for agent in (model.agents[0], model.agents[1]):
        agent.exit(*[key for key, run in agent.running.items() if run.job == victim], 143)
        model.settle()
    assert model.job(booked).state is RUN
    assert not model.events(pool, "shrink-request")
