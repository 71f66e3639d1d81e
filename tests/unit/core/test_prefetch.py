"""Short jobs are sent ahead to the one node, and taken back before anything else may happen."""

import pytest

from headrace.errors import RefusedError
from headrace.model.job.states import SCHED
from headrace.model.job.urgency import EXPEDITE, HOLD
from headrace.model.orders import Returned

from support.streams import exit_one, stream_until_in_line


@pytest.fixture
def model(make_model):
    return make_model(cores=2)


def test_jobs_are_sent_ahead_after_four_short_ones(model):
    ids = model.submit_many(20)
    for _ in range(4):
        assert not model.core.prefetch.jobs
        exit_one(model)
    assert list(model.core.prefetch.jobs) == ids[6:]
    assert {model.job(job).state for job in ids[6:]} == {SCHED}
    assert model.drain() == ids[4:]
    assert model.names(ids[-1]) == model.names(ids[0])
    assert model.names(ids[-1], "exec") == model.names(ids[0], "exec")


@pytest.mark.parametrize(("nodes", "seconds"), [(1, 5), (2, 0.001)])
def test_none_is_sent_ahead_of_long_jobs_or_among_several_nodes(make_model, nodes, seconds):
    model = make_model(nodes=nodes)
    model.submit_many(20)
    for _ in range(15):
        model.tick(seconds)
        exit_one(model)
        assert not model.core.prefetch.jobs


def test_a_second_node_gets_jobs_that_were_in_line(model):
    first = stream_until_in_line(model)[0]
    model.new_agent(1)
    model.settle()
    assert list(model.agents[1].running) == [first]


def test_a_line_that_stands_still_is_recalled(model):
    stream_until_in_line(model)
    model.tick(5)
    model.settle()
    assert not model.core.prefetch.jobs and not model.agents[0].in_line


def test_a_job_in_line_is_canceled_or_held_only_after_a_recall(model):
    canceled, held, *_ = stream_until_in_line(model)
    with pytest.raises(RefusedError):
        model.cancel(canceled)
    model.recall()
    model.cancel(canceled)
    model.set_urgency(held, HOLD)
    assert not {canceled, held} & set(model.drain())


def test_a_better_job_that_its_dependency_frees_recalls_the_line(model):
    line = stream_until_in_line(model)
    after = {"scheme": "afterok", "value": str(model.running()[0])}
    better = model.start(urgency=EXPEDITE, system={"dependencies": [after]})
    exit_one(model)
    exit_one(model)
    assert model.running() == [line[0], better]


def test_the_answer_to_an_older_recall_is_ignored(model):
    stream_until_in_line(model)
    model.recall()
    stale = next(report for report in model.agents[0].reports if isinstance(report, Returned))
    line = stream_until_in_line(model)
    model.core.prefetch.recall()
    model.core.nodes.report(0, stale)
    assert list(model.core.prefetch.jobs) == line


def test_jobs_that_start_while_no_manager_runs_are_recorded(model):
    line, agent = stream_until_in_line(model), model.agents[0]
    model.restart()
    for _ in range(4):
        agent.exit(min(agent.running))
    model.connect_all()
    model.drain()
    assert {model.job(job).result for job in line} == {"COMPLETED"}


def test_jobs_in_line_on_a_lost_node_count_as_started(model):
    stream_until_in_line(model)
    retried = model.start(urgency=1, system={"retry": {"count": 1, "codes": "7"}})
    *others, last = model.core.prefetch.jobs
    assert last == retried
    model.new_agent(0)
    assert model.drain() == [retried]
    assert all("may have started" in model.job(job).fatal.note for job in others)


def test_a_successor_with_the_whole_spool_saves_those_that_did_not_start(model):
    started, *rest = stream_until_in_line(model)
    model.agents[0].exit(model.running()[0])
    model.succeed(0)
    assert model.drain() == rest
    assert model.job(started).result == "FAILED"
