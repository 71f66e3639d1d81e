import pytest

from headrace.errors import FormatError, RefusedError
from headrace.model.job.states import SCHED
from headrace.model.job.urgency import EXPEDITE, HOLD

depths = pytest.mark.parametrize("depth", [1, 2, 32])


@depths
def test_equal_jobs_start_in_the_order_of_submission(make_model, depth):
    model = make_model(queue_depth=depth)
    ids = model.submit_many(6)
    assert model.drain() == ids


@depths
def test_higher_urgency_starts_first_and_ties_go_to_the_older(make_model, depth):
    model = make_model(queue_depth=depth)
    low, first, middle, second = (model.submit(urgency=urgency) for urgency in (1, 20, 16, 20))
    assert model.drain() == [first, second, middle, low]


@depths
def test_a_late_urgent_job_displaces_those_before_the_scheduler(make_model, depth):
    model = make_model(queue_depth=depth)
    blocker, *waiting = (model.start() for _ in range(5))
    urgent = model.start(urgency=17)
    assert model.drain() == [blocker, urgent, *waiting]


@depths
def test_a_demoted_job_goes_behind_those_the_scheduler_has_not_seen(make_model, depth):
    model = make_model(queue_depth=depth)
    blocker, demoted, *others = (model.start() for _ in range(5))
    model.set_urgency(demoted, 1)
    assert model.drain() == [blocker, *others, demoted]


@depths
def test_an_expedited_job_goes_ahead_of_the_highest_urgency(make_model, depth):
    model = make_model(queue_depth=depth)
    blocker, urgent, last = model.start(), model.start(urgency=30), model.start()
    model.set_urgency(last, EXPEDITE)
    assert model.drain() == [blocker, last, urgent]
    assert model.job(last).priority == 2**32 - 1


@depths
def test_an_update_keeps_the_place_in_the_queue(make_model, depth):
    model = make_model(queue_depth=depth)
    ids = [model.start() for _ in range(4)]
    model.set_duration(ids[1], 60)
    assert model.drain() == ids


@depths
def test_a_restart_keeps_the_order(make_model, depth):
    model = make_model(queue_depth=depth)
    blocker, low, _held, high = (model.start(urgency=urgency) for urgency in (16, 3, HOLD, 20))
    model.restart()
    model.connect_all()
    assert model.drain() == [blocker, high, low]


def test_nothing_passes_a_job_that_does_not_fit_yet(make_model):
    model = make_model(cores=2)
    first, wide, narrow = model.start(), model.start(ntasks=2), model.start()
    assert model.running() == [first]
    assert model.drain() == [first, wide, narrow]


@depths
@pytest.mark.parametrize("how", ["cancel", "hold"])
def test_taking_out_the_job_that_blocks_lets_the_next_start(make_model, depth, how):
    model = make_model(cores=2, queue_depth=depth)
    first, wide, narrow = model.start(), model.start(ntasks=2), model.start()
    if how == "cancel":
        model.cancel(wide)
    else:
        model.set_urgency(wide, HOLD)
    model.settle()
    assert model.running() == [first, narrow]


def test_a_held_job_blocks_nothing_and_starts_when_released(make_model):
    model = make_model(queue_depth=1)
    held, other = model.start(urgency=HOLD), model.start()
    assert model.drain() == [other]
    assert (model.job(held).state, model.job(held).priority) == (SCHED, 0)
    model.set_urgency(held, 16)
    assert model.drain() == [held]


def test_the_queue_keeps_its_order_when_most_of_it_is_canceled(make_model):
    model = make_model(queue_depth=2)
    ids = model.submit_many(1200)
    kept = ids[::300]
    for job_id in set(ids) - set(kept):
        model.cancel(job_id)
    assert model.drain() == kept


def test_nothing_starts_while_scheduling_is_off(make_model):
    model = make_model()
    model.core.scheduling = False
    job = model.start()
    assert model.running() == []
    model.core.scheduling = True
    assert model.drain() == [job]


def test_the_urgency_of_a_running_job_cannot_change(make_model):
    model = make_model()
    with pytest.raises(RefusedError, match="has its resources"):
        model.set_urgency(model.start(), 20)


@pytest.mark.parametrize("urgency", [-1, 32])
def test_an_urgency_out_of_range_changes_nothing(make_model, urgency):
    model = make_model()
    job = model.start(urgency=HOLD)
    with pytest.raises(FormatError, match="0 to 31"):
        model.set_urgency(job, urgency)
    assert model.step().events == []
