import pytest

from headrace.model.job.states import CLEANUP, RUN, Result
from headrace.model.orders import Exited, Launch, Raised, Started

from support.model import START


def test_the_first_node_starts_ahead_of_the_others(make_model):
    model = make_model(nodes=3)
    model.submit(nodes=3)
    assert [rank for rank, _ in model.step().orders] == [0]
    model.agents[0].obey()
    model.deliver(0)
    assert [rank for rank, _ in model.step().orders] == [1, 2]


def test_a_node_is_released_when_its_own_tasks_are_done(make_model):
    model = make_model(nodes=2)
    job, waiting = model.start(nodes=2), model.start()
    model.agents[1].exit(job, 7)
    model.settle()
    assert model.job(job).state is RUN
    assert list(model.cores_by_rank(waiting)) == [1]
    model.finish(job, 2)
    assert [event.context for event in model.events(job, "release")] == [
        {"ranks": "1", "final": False},
        {"ranks": "0", "final": True},
    ]
    attempt = model.job(job).attempt
    assert (attempt.outcome.waitstatus, attempt.usage.max_rss, attempt.usage.cpu_time) == (
        7 << 8,
        1024,
        1.0,
    )


def test_a_restart_remembers_which_nodes_were_released(make_model):
    model = make_model(nodes=2)
    job = model.start(nodes=2)
    model.agents[0].exit(job)
    model.settle()
    model.restart()
    model.connect_all()
    other = model.start(ntasks="1+")
    assert model.cores_by_rank(other) == {0: (0,)}
    assert model.drain() == [job, other]


def test_a_lost_node_fails_its_jobs_everywhere_and_spares_the_rest(make_model):
    model = make_model(nodes=3)
    job, bystander = model.start(nodes=2), model.start()
    model.lose(1)
    model.settle()
    ended = model.job(job)
    assert (ended.result, ended.exception.type) == (Result.FAILED, "exec")
    assert "node1 (rank 1)" in ended.exception.note
    assert model.agents[0].running == {}
    assert model.job(bystander).state is RUN


def test_a_disconnected_node_keeps_its_jobs_and_gets_no_new_ones(make_model):
    model = make_model(cores=2)
    job = model.start()
    model.disconnect(0)
    waiting = model.start()
    assert (model.job(job).state, model.job(waiting).attempt) == (RUN, None)
    model.connect(0)
    assert model.drain() == [job, waiting]


def test_a_new_incarnation_is_not_sent_the_launch_of_the_old(make_model):
    model = make_model()
    job = model.submit()
    model.step()
    model.new_agent(0)
    assert model.step().orders == []
    assert model.job(job).result is Result.FAILED
    assert model.job(job).waitstatus


def test_a_launch_lost_in_a_crash_is_repeated(make_model):
    model = make_model()
    job = model.submit()
    model.step()
    model.restart()
    model.connect_all()
    assert [type(order) for _, order in model.step().orders] == [Launch]
    assert model.drain() == [job]


def test_a_cancel_and_a_new_limit_reach_a_node_that_was_out_of_touch(make_model):
    model = make_model(cores=2)
    canceled, extended = model.start(), model.start(system={"duration": 10})
    model.disconnect(0)
    model.cancel(canceled)
    model.set_duration(extended, 60)
    model.settle()
    assert model.job(canceled).state is CLEANUP
    model.connect(0)
    model.settle()
    assert model.job(canceled).result is Result.CANCELED
    assert model.agents[0].durations[extended] == 60


def test_a_job_canceled_before_its_launch_arrived_never_starts(make_model):
    model = make_model(nodes=2)
    job = model.submit(nodes=2)
    model.step()
    model.disconnect(0)
    model.cancel(job)
    model.connect(0)
    model.settle()
    assert model.job(job).result is Result.CANCELED
    assert "start" not in model.names(job)


def test_an_exit_during_an_outage_keeps_its_code_and_its_time(make_model):
    model = make_model()
    job = model.start()
    model.tick(5)
    model.agents[0].exit(job, 3)
    model.deliver(0)
    model.tick(100)
    model.restart()
    model.connect_all()
    model.settle()
    assert model.events(job, "finish") == [(START + 5, "finish", {"status": 3 << 8})]


def test_an_agents_clock_cannot_put_an_event_in_the_future(make_model):
    model = make_model()
    job = model.start()
    model.core.nodes.report(0, Exited(job, 1, START + 3600, 0, 0, 0.0))
    model.step()
    assert model.job(job).t_inactive == START


def test_repeated_reports_change_nothing(make_model):
    model = make_model(nodes=2)
    job = model.start(nodes=2)
    model.agents[0].exit(job)
    model.settle()
    for rank, agent in model.agents.items():
        for report in agent.reports:
            model.core.nodes.report(rank, report)
    step = model.step()
    assert (step.events, step.exec_events, step.orders) == ([], [], [])


def test_late_reports_from_a_lost_node_are_refused(make_model):
    model = make_model()
    job = model.start()
    model.lose(0)
    model.step()
    late = [Started(job, 1, START), Raised(job, 1, START, "x", ""), Exited(job, 1, START, 0, 0, 0)]
    assert [model.core.nodes.report(0, report) for report in late] == [False] * 3
    assert model.step().events == []


@pytest.mark.parametrize(("rank", "offset", "attempt"), [(1, 0, 1), (0, 1, 1), (0, 0, 2)])
def test_a_report_for_another_node_job_or_attempt_is_refused(make_model, rank, offset, attempt):
    model = make_model(nodes=2)
    job = model.start()
    assert not model.core.nodes.report(rank, Exited(job + offset, attempt, START, 0, 0, 0.0))
    assert model.step().events == []
