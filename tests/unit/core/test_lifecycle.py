from signal import SIGALRM, SIGTERM, SIGUSR1

import pytest

from headrace.errors import FormatError, HeadraceError, RefusedError
from headrace.model.job.states import CLEANUP, RUN, Result
from headrace.model.job.urgency import HOLD
from headrace.model.jobspec.updates import DURATION_PATH, NAME_PATH

from support.model import START

QUEUED = ["submit", "validate", "depend", "priority"]


def test_a_job_that_succeeds_has_the_events_of_rfc_21(make_model):
    model = make_model()
    model.finish(job := model.start())
    assert model.names(job) == [*QUEUED, "alloc", "start", "finish", "release", "free", "clean"]
    assert model.names(job, "exec") == (
        ["init", "starting", "shell.init", "shell.start", "shell.done", "complete", "done"]
    )
    assert model.job(job).result is Result.COMPLETED
    assert model.core.jobs == {}


def test_a_nonzero_exit_fails_the_job_without_an_exception(make_model):
    model = make_model()
    model.finish(job := model.start(), code=3)
    ended = model.job(job)
    assert (ended.result, ended.waitstatus, ended.exception) == (Result.FAILED, 3 << 8, None)


@pytest.mark.parametrize("urgency", [HOLD, 16])
def test_a_job_canceled_in_the_step_of_its_submit_never_gets_resources(make_model, urgency):
    model = make_model()
    model.cancel(job := model.submit(urgency=urgency))
    assert model.step().orders == []
    assert model.names(job) == [*QUEUED, "exception", "clean"]
    assert model.job(job).result is Result.CANCELED


@pytest.mark.parametrize(
    ("kind", "result", "number"),
    [
        ("cancel", Result.CANCELED, SIGTERM),
        ("timeout", Result.TIMEOUT, SIGALRM),
        ("other", Result.FAILED, SIGTERM),
    ],
)
def test_a_fatal_exception_ends_the_tasks_and_decides_the_result(make_model, kind, result, number):
    model = make_model()
    model.raise_exception(job := model.start(), kind)
    model.settle()
    assert (model.job(job).result, model.job(job).waitstatus) == (result, (128 + number) << 8)


def test_a_canceled_job_keeps_its_cores_until_its_tasks_are_gone(make_model):
    model = make_model()
    job, waiting = model.start(), model.start()
    model.cancel(job)
    model.step()
    assert (model.job(job).state, model.job(waiting).attempt) == (CLEANUP, None)
    model.settle()
    assert model.running() == [waiting]


def test_a_job_that_exits_0_after_its_time_ran_out_has_timed_out(make_model):
    model = make_model()
    model.agents[0].fail(job := model.start(), "timeout")
    model.finish(job)
    assert (model.job(job).result, model.job(job).waitstatus) == (Result.TIMEOUT, 0)


@pytest.mark.parametrize("severity", range(1, 8))
def test_a_lesser_exception_is_recorded_and_ends_nothing(make_model, severity):
    model = make_model()
    model.raise_exception(job := model.start(), "cancel", severity, "only a warning")
    model.settle()
    assert model.job(job).state is RUN
    model.finish(job)
    assert model.job(job).result is Result.COMPLETED
    assert model.job(job).exception == ("cancel", severity, "only a warning")


def test_the_first_fatal_exception_is_the_cause_and_terminates_once(make_model):
    model = make_model()
    job = model.start()
    for kind, severity in (("minor", 3), ("timeout", 0), ("cancel", 0)):
        model.raise_exception(job, kind, severity)
    assert len(model.step().orders) == 1
    model.settle()
    assert model.job(job).result is Result.TIMEOUT


@pytest.mark.parametrize(
    ("kind", "severity", "cause"),
    [("x", 8, "severity"), ("x", -1, "severity"), ("", 0, "type"), ("a b", 0, "type")],
)
def test_a_malformed_exception_changes_nothing(make_model, kind, severity, cause):
    model = make_model()
    with pytest.raises(RefusedError, match=cause):
        model.raise_exception(model.start(), kind, severity)
    assert model.step().events == []


def test_a_signal_reaches_every_node_of_a_running_job_only(make_model):
    model = make_model(nodes=2)
    job, pending = model.start(nodes=2), model.start()
    model.core.controls.signal(model.core.jobs[job], SIGUSR1)
    with pytest.raises(RefusedError, match="not running"):
        model.core.controls.signal(model.core.jobs[pending], SIGUSR1)
    model.settle()
    assert [agent.signals for agent in model.agents.values()] == [[(job, SIGUSR1)]] * 2


def test_a_memo_that_json_cannot_hold_is_refused(make_model):
    model = make_model()
    job = model.core.jobs[model.start()]
    with pytest.raises(FormatError, match=r"memo\.loss: must be a finite number"):
        model.core.controls.add_memo(job, {"loss": float("nan")})
    assert model.step().events == []


def test_a_pending_job_starts_with_its_updated_duration(make_model):
    model = make_model()
    blocker, job = model.start(), model.start(system={"duration": 10})
    model.set_duration(job, 60)
    model.finish(blocker)
    assert model.agents[0].durations[job] == 60
    assert model.job(job).attempt.limit.expiration == START + 60


@pytest.mark.parametrize(("seconds", "expiration"), [(60, START + 60), (6, START + 6), (0, 0)])
def test_a_running_jobs_new_limit_counts_from_its_start(make_model, seconds, expiration):
    model = make_model(nodes=2)
    job = model.start(nodes=2, system={"duration": 10})
    model.tick(5)
    model.set_duration(job, seconds)
    model.settle()
    assert [agent.durations[job] for agent in model.agents.values()] == [seconds] * 2
    attempt = model.job(job).attempt
    assert (attempt.limit.expiration, attempt.resources.expiration) == (expiration, START + 10)


@pytest.mark.parametrize(
    ("updates", "cause"),
    [
        ({DURATION_PATH: 4}, "already run for 5"),
        ({DURATION_PATH: -1}, "number of seconds"),
        ({DURATION_PATH: 60, NAME_PATH: "new"}, "only the duration"),
        ({DURATION_PATH: 60, "attributes.system.cwd": "/"}, "cwd cannot be updated"),
        ({}, "nothing to update"),
    ],
)
def test_a_refused_update_applies_none_of_its_parts(make_model, updates, cause):
    model = make_model()
    job = model.start()
    model.tick(5)
    with pytest.raises(HeadraceError, match=cause):
        model.update(job, updates)
    assert model.step().events == []


def test_a_job_that_is_ending_cannot_be_updated(make_model):
    model = make_model()
    model.cancel(job := model.start())
    with pytest.raises(RefusedError, match="ending"):
        model.set_duration(job, 60)


def test_a_jobs_events_keep_their_order_when_the_clock_goes_back(make_model):
    model = make_model()
    job = model.start()
    model.tick(-3600)
    model.finish(job)
    assert {event.timestamp for event in model.events(job)} == {START}


def test_ids_rise_when_the_clock_goes_back_and_across_a_restart(make_model):
    model = make_model()
    model.tick(100)
    first = model.start()
    model.tick(-3600)
    second = model.start()
    model.restart()
    assert first < second < model.start()


def test_a_queued_retry_whose_delay_a_clock_step_brings_back_leaves_the_queue(make_model):
    model = make_model()
    job = model.start(system={"retry": {"count": 1, "delay": 5}})
    model.finish(job, 1)
    blocker = model.start()
    model.tick(6)
    model.settle()
    model.tick(-3)
    model.set_urgency(job, 5)
    model.settle()  # which checks the queue's order
    model.finish(blocker)
    model.tick(6)
    model.settle()
    assert model.running() == [job]
