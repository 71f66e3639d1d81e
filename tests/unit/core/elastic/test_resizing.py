"""Resizes and times that are refused or missed."""

import time

import pytest

import headrace


@pytest.fixture
def hr(simulated):
    config = '[scheduler]\nresize-interval = "0s"\n'
    return simulated.start("--test-size=3", "--test-cores=2", config=config)


def test_a_shrink_that_is_never_confirmed_is_fatal(hr):
    job = hr.sh("sleep 999", ntasks=2, on_resize="notify", grace=0.1)
    job.wait_event("start")
    job.shrink(1)
    assert job.wait().result is headrace.Result.FAILED
    assert "did not confirm" in job.why()


def test_why_tells_a_malleable_jobs_weight_and_loan(hr):
    job = hr.sh("sleep 999", ntasks="2-6", malleable=True, on_resize="tasks", weight=3)
    job.wait_event("start")
    assert "with weight 3, and holds 6 slots (4 on loan)" in job.why()
    hr.sh("sleep 999", ntasks=4).wait_event("start")
    assert "holds 2 slots (its minimum)" in job.why()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--malleable -n1-2", "needs --on-resize"),
        ("--malleable --on-resize=tasks -n2", "needs a range"),
        ("--on-resize=grow", "must be tasks, notify, restart"),
        ("--malleable --on-resize=tasks -n1-2 --weight=0", "--weight must be a number above zero"),
        ("--weight=2", "goes with --malleable"),
        ("--grace=soon", "--grace"),
        ("--finish-by=+1h", "give -t"),
        ("--finish-by=+1m -t 2m", "too soon"),
        ("--begin-time=+2h --start-by=+1h", "too soon"),
        ("--start-at=2020-01-01", "in the past"),
        ("--grace=inf", "--grace must be a finite"),
        ("--if-late=cancel", "goes with --start-at"),
    ],
)
def test_what_cannot_be_is_refused(hr, flags, words):
    assert words in hr.refusal("submit", *flags.split(), "true")


def test_a_job_whose_time_is_past_is_not_rerun(hr):
    job = hr.sh("sleep 999", kill_at=time.time() + 2)
    assert job.wait().exception.type == "deadline"
    assert "--kill-at is too soon" in hr.refusal("rerun", job.id)


def test_a_replay_counts_the_start_of_a_shard_that_has_left_since(make_model):
    model = make_model(nodes=2, cores=1)
    job = model.submit(nodes=2, system={"elastic": {"on-resize": "tasks"}})
    for rank, agent in model.agents.items():
        model.step()
        model.tick(1)
        agent.obey()
        model.deliver(rank)
    model.core.resizing.shrink(live := model.core.jobs[job], "user", ranks=[1])
    model.settle()
    assert model.events(job, "shrink")
    assert model.store.job(job).current.running_since == live.current.running_since
