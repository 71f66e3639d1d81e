"""What becomes of running jobs when their allocation ends."""

import pytest

from headrace.config.settings import PARENT_GROUP
from headrace.model.job.outcome import ALLOCATION_END, describe_end
from headrace.model.job.states import RUN, SCHED, Result


@pytest.fixture
def model(make_model):
    made = make_model(nodes=0)
    made.face.nodes.expect(False, True)
    return made


def allocate(model, group, seconds=0, ranks=(0,), cores=2):
    for rank in ranks:
        model.new_agent(rank, cores, group=group)
    model.face.nodes.set_allocation_end(group, seconds and model.now + seconds)
    model.settle()


def take_away(model, *ranks):
    for rank in ranks:
        model.disconnect(rank)
        model.face.nodes.remove(rank)
        del model.agents[rank]
    model.settle()


def after(model, seconds):
    model.tick(seconds)
    model.settle()


def ending(job):
    return describe_end(job.fatal, job.waitstatus)


@pytest.mark.parametrize(
    ("seconds", "system", "ahead"),
    [
        (3600, {}, 30),
        (3600, {"elastic": {"grace": 600}}, 600),
        (60, {}, 6),
        (60, {"elastic": {"grace": 600}}, 30),
    ],
)
def test_a_job_is_stopped_its_grace_ahead_and_goes_on_in_the_next(model, seconds, system, ahead):
    allocate(model, "a", seconds)
    job, model.lingering = model.start(system=system), True
    after(model, seconds - ahead - 0.5)
    assert not model.job(job).stop_reason
    after(model, 0.5)
    assert model.job(job).stop_reason.type == ALLOCATION_END and model.running() == [job]
    model.finish(job)  # an exit with 0 after SIGTERM is a checkpoint, and no completion
    assert model.job(job).state is SCHED
    allocate(model, "b", ranks=[1])
    model.finish(job)
    assert (model.job(job).result, model.job(job).current.tries) == (Result.COMPLETED, 1)


def test_jobs_whose_limit_fits_run_to_the_end(model):
    allocate(model, "a", 600)
    fitting, endless = model.start(system={"duration": 595}), model.start()
    after(model, 580)
    short = model.start(system={"duration": 10})
    assert model.running() == [fitting, short] and model.job(endless).state is SCHED


def test_an_extension_puts_the_stop_off_and_opens_the_allocation_again(model):
    allocate(model, "a", 600)
    job = model.start()
    model.face.nodes.set_allocation_end("a", model.now + 1200)
    after(model, 1100)
    assert model.job(job).current.number == 1 and model.running() == [job]
    after(model, 70)
    assert model.running() == []
    model.face.nodes.set_allocation_end("a", model.now + 1200)
    model.settle()
    assert model.running() == [job]


def test_a_preemption_that_brings_the_end_forward_stops_jobs_with_a_limit_too(model):
    allocate(model, "a", 3600)
    job = model.start(system={"duration": 1800})
    after(model, 900)
    model.face.nodes.set_allocation_end("a", model.now + 20)
    model.settle()
    assert model.job(job).state is SCHED


@pytest.mark.parametrize("how", ["removed", "silent", "timed out", "signaled"])
def test_an_end_that_the_manager_slept_through_costs_no_retry(model, how):
    allocate(model, "a", 600, ranks=[0, 1])
    job = model.start(nodes=2)
    model.tick(700)
    model.restart()
    model.face.nodes.expect(False, True)
    if how == "silent":
        model.lose(0)
    elif how != "removed":
        model.connect_all()
        model.agents[0].fail(job, "timeout" if how == "timed out" else ALLOCATION_END)
        model.deliver(0)
    take_away(model, 0, 1)
    assert model.job(job).state is SCHED
    assert ending_of_attempt(model, job) == "was cut off: its allocation ended"
    assert model.events(job, "requeue")[0].context["free"]


def ending_of_attempt(model, job):
    return describe_end(model.job(job).current.outcome.failure, None)


def test_a_node_that_fails_within_its_allocation_is_no_end_of_it(model):
    allocate(model, "a", 600)
    job = model.start()
    model.lose(0)
    model.settle()
    assert "node failure" in ending(model.job(job))


def test_a_job_that_had_just_ended_keeps_its_result(model):
    allocate(model, "a", 600)
    job = model.start(system={"requeue": False})
    model.agents[0].exit(job)
    after(model, 590)
    assert model.job(job).result is Result.COMPLETED


def test_no_requeue_fails_it(model):
    allocate(model, "a", 600)
    job = model.start(system={"requeue": False})
    after(model, 590)
    assert ending(model.job(job)) == "was cut off: its allocation ended, and it has --no-requeue"
    assert model.job(job).result is Result.FAILED


@pytest.mark.parametrize(("retries", "allocations"), [(0, 3), (1, 6)])
def test_three_allocations_in_a_row_make_one_try(model, retries, allocations):
    allocate(model, "first")
    job = model.start(system={"retry": {"count": retries, "codes": "75"}} if retries else {})
    for number in range(allocations):
        assert model.job(job).state is RUN
        take_away(model, 0)
        model.restart()
        model.face.nodes.expect(False, True)
        allocate(model, str(number))
    assert "3 allocations in a row ended before it did" in ending(model.job(job))


def test_one_allocation_whose_nodes_go_one_by_one_counts_once(model):
    allocate(model, "a", ranks=range(4))
    job = model.start()
    for _ in range(4):
        take_away(model, *model.job(job).current.on_rank)
    assert model.job(job).state is SCHED and model.job(job).current.number == 4


def test_the_end_of_a_nested_instance_is_a_time_limit(model):
    allocate(model, PARENT_GROUP, 600)
    job = model.start()
    after(model, 600)
    model.agents[0].fail(job, "timeout")
    model.settle()
    assert model.job(job).result is Result.TIMEOUT
