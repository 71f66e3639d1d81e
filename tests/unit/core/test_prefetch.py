"""Short jobs are sent ahead, and take over the resources of those that end."""

import pytest

from headrace.errors import RefusedError
from headrace.model.job.states import DEPEND, SCHED
from headrace.model.job.urgency import EXPEDITE, HOLD
from headrace.model.orders import PrefetchStarted, Returned
from headrace.server.stored_history import StoredHistory

from support.streams import exit_one, stream_until_prefetched

CHAIN = {"dependencies": [{"scheme": "string", "type": "inout", "value": "state"}]}


@pytest.fixture
def model(make_model):
    return make_model(cores=2)


def handovers(model):
    reports = (report for agent in model.agents.values() for report in agent.reports)
    return [report.successor for report in reports if getattr(report, "successor", 0)]


def run_until_prefetched(model):
    for _ in range(30):
        if model.core.prefetch.jobs:
            return list(model.core.prefetch.jobs)
        exit_one(model)
    raise AssertionError("no job was ever sent ahead")


def test_jobs_are_sent_ahead_after_four_short_ones(model):
    ids = model.submit_many(20)
    for _ in range(4):
        assert not model.core.prefetch.jobs
        exit_one(model)
    assert list(model.core.prefetch.jobs) == ids[6:14]
    assert {model.job(job).state for job in ids[6:]} == {SCHED}
    assert model.drain() == ids[4:]
    assert handovers(model) == ids[6:]
    assert model.names(ids[-1]) == model.names(ids[0])
    assert model.names(ids[-1], "exec") == model.names(ids[0], "exec")


def test_none_is_sent_ahead_of_long_jobs(model):
    model.submit_many(20)
    for _ in range(15):
        model.tick(5)
        exit_one(model)
        assert not model.core.prefetch.jobs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gpus_per_task": 1},
        {"nodes": 1},
        {"ntasks": 2},
        {"mem": 2**20, "system": {"duration": 60}},
        {"system": {"retry": {"count": 1}}},
        {"system": {"queue": "second"}},
        {"throttle": ("group", 3)},
        {"throttle": ("group", 10)},
    ],
    ids=str,
)
def test_resources_pass_from_job_to_job_on_every_node(make_model, options):
    queues = {"queues": {"first": {}, "second": {}}} if "second" in str(options) else {}
    model = make_model(nodes=3, cores=2, gpus=1, memory=2**30, **queues)
    ids = model.submit_many(60, **options)
    model.settle()
    most = len(model.running())
    while running := model.running():
        assert len(running) <= most
        exit_one(model)
    assert len(handovers(model)) >= 40
    first, last = (model.job(job).current.first for job in (ids[0], handovers(model)[-1]))
    assert first.nodes[0].amount == last.nodes[0].amount
    assert {model.job(job).result for job in ids} == {"COMPLETED"}


def test_a_wide_job_starts_as_soon_as_those_before_it_have_run(make_model):
    model = make_model(nodes=2, cores=2, policy="easy")
    before, wide, _ = model.submit_many(30), model.submit(nodes=2), model.submit_many(30)
    model.drain()
    starts = [job for job, event in model.journal if event.name == "alloc"]
    assert set(starts[: starts.index(wide)]) == set(before) and handovers(model)


def test_other_jobs_are_scheduled_meanwhile(make_model):
    model = make_model(nodes=2, cores=3, policy="easy")
    prefetched = stream_until_prefetched(model, cores_per_task=2, system={"duration": 60})
    small = model.start(urgency=1, system={"duration": 5})
    assert small in model.running()
    assert set(prefetched) <= model.core.prefetch.jobs.keys()


def test_a_reservation_counts_on_the_jobs_that_were_sent_ahead(make_model):
    model = make_model(cores=3, policy="conservative")
    stream_until_prefetched(model, cores_per_task=2, system={"duration": 60})
    wide = model.start(urgency=1, cores_per_task=3, system={"duration": 60})
    promised = model.core.allocation.estimate(model.core.jobs[wide], model.now)
    model.tick(0.9)
    model.finish(model.running()[0])
    assert model.job(model.running()[0]).current.limit.expiration <= promised


@pytest.mark.parametrize(("seconds", "is_sent"), [(0, False), (100, False), (10, True)])
def test_nothing_is_sent_that_could_delay_a_start_at(model, seconds, is_sent):
    model.submit(system={"timing": {"start-at": model.now + 60}, "duration": 5})
    model.submit_many(12, system={"duration": seconds})
    for _ in range(8):
        exit_one(model)
    assert bool(handovers(model)) == is_sent


def test_a_new_node_gets_jobs_that_were_prefetched(model):
    model.submit_many(10)
    first = run_until_prefetched(model)[0]
    model.new_agent(1)
    model.settle()
    assert list(model.agents[1].running) == [first]


def test_a_free_core_goes_to_a_prefetched_job_before_a_less_urgent_one(model):
    urgent = model.submit_many(10, urgency=EXPEDITE)
    model.submit_many(5)
    assert run_until_prefetched(model)[0] == urgent[6]
    model.new_agent(1)
    model.settle()
    assert list(model.agents[1].running) == [urgent[6]]


@pytest.mark.parametrize("throttle", [None, ("group", 2)], ids=str)
def test_on_one_node_no_job_passes_those_that_came_too_late(model, throttle):
    ids, agent = model.submit_many(40, throttle=throttle), model.agents[0]
    for _ in range(3):
        exit_one(model)
    agent.exit(model.running()[0])
    model.deliver(0)
    model.step()
    assert model.core.prefetch.jobs
    agent.exit(model.running()[0])  # before it has heard of them
    assert model.drain() == ids[5:]


def test_jobs_that_wait_behind_long_ones_are_recalled_and_go_next(model):
    first = stream_until_prefetched(model)[0]
    model.tick(2)
    model.settle()
    assert not model.core.prefetch.jobs and not model.agents[0].prefetched
    exit_one(model)
    assert first in model.running()


def test_one_job_is_taken_back_alone(model):
    first, second, *rest = stream_until_prefetched(model)
    with pytest.raises(RefusedError):
        model.cancel(second)
    with model.face.prefetch_paused():
        model.face.recall([second])
        model.settle()
    assert [launch.job for launch in model.agents[0].prefetched] == [first, *rest]
    model.set_urgency(second, HOLD)
    assert second not in model.drain()


def test_a_better_job_that_its_dependency_frees_recalls_the_others(model):
    prefetched = stream_until_prefetched(model)
    after = {"scheme": "afterok", "value": str(model.running()[0])}
    better = model.start(urgency=EXPEDITE, system={"dependencies": [after]})
    exit_one(model)
    exit_one(model)
    assert model.running() == [prefetched[0], better]


def test_the_answer_to_an_older_recall_is_ignored(model):
    stream_until_prefetched(model)
    model.recall()
    stale = next(report for report in model.agents[0].reports if isinstance(report, Returned))
    prefetched = stream_until_prefetched(model)
    model.face.recall(prefetched)
    model.core.nodes.report(0, stale)
    assert list(model.core.prefetch.jobs) == prefetched


@pytest.mark.parametrize("options", [{}, {"system": CHAIN}, {"throttle": ("group", 1)}], ids=str)
def test_jobs_that_start_while_no_manager_runs_are_recorded(model, options):
    ids, agent = model.submit_many(20, **options), model.agents[0]
    prefetched = run_until_prefetched(model)
    model.restart()
    for _ in range(3):
        agent.exit(min(agent.running))
    assert handovers(model) == prefetched[:3]
    model.connect_all()
    model.drain()
    assert {model.job(job).result for job in ids} == {"COMPLETED"}


@pytest.mark.parametrize("options", [{}, {"system": CHAIN}, {"throttle": ("group", 1)}], ids=str)
def test_jobs_that_were_sent_to_a_lost_node_fail_and_say_so(model, options):
    model.submit_many(20, **options)
    prefetched = run_until_prefetched(model)
    model.new_agent(0)
    assert not set(prefetched) & set(model.drain())
    assert all("only been sent ahead" in model.job(job).fatal.note for job in prefetched)


def test_why_says_that_a_job_was_only_sent_ahead(model):
    job = stream_until_prefetched(model)[0]

    def why():
        history = StoredHistory(model)
        return model.face.explain(model.face.find_job(job), history, model.now, True, True)["why"]

    assert "has been sent ahead to node0" in why()
    model.lose(0)
    model.step()
    assert "is not known to have run" in why() and "only been sent ahead" in why()


def test_with_a_retry_they_run_again(model):
    prefetched = stream_until_prefetched(model, system={"retry": {"count": 1, "codes": "7"}})
    model.new_agent(0)
    model.drain()
    assert {(model.job(job).result, model.job(job).current.number) for job in prefetched} == {
        ("COMPLETED", 2)
    }


def test_a_successor_with_the_whole_spool_saves_those_that_did_not_start(model):
    started, *rest = stream_until_prefetched(model)
    model.agents[0].exit(model.running()[0])
    model.succeed(0)
    assert model.drain()[: len(rest)] == rest
    assert model.job(started).result == "FAILED"


def test_a_start_in_the_spool_of_an_older_agent_is_recorded(model):
    first, agent = stream_until_prefetched(model)[0], model.agents[0]
    agent.prefetched.clear()
    cores = agent.running[ended := model.running()[0]].cores
    agent.exit(ended)
    agent.reports.append(PrefetchStarted(first, 1, model.now, cores, ()))
    model.succeed(0)
    assert first not in model.drain()
    assert model.job(first).started


def chain_by_id(model, scheme="afterok"):
    ids = [model.submit()]
    for _ in range(19):
        ids.append(
            model.submit(system={"dependencies": [{"scheme": scheme, "value": str(ids[-1])}]})
        )
    return ids


@pytest.mark.parametrize("make_chain", [chain_by_id, lambda it: it.submit_many(20, system=CHAIN)])
def test_each_link_of_a_chain_starts_when_the_last_succeeds(model, make_chain):
    ids = make_chain(model)
    assert {model.job(job).state for job in run_until_prefetched(model)} == {DEPEND}
    assert model.drain() == ids[4:]
    assert handovers(model) == ids[5:]
    assert model.names(ids[-1]) == model.names(ids[1])
    assert model.job(ids[-2]).t_inactive <= model.job(ids[-1]).t_run


@pytest.mark.parametrize(("scheme", "result"), [("afterok", "FAILED"), ("afterany", "COMPLETED")])
def test_a_failure_in_a_chain_leaves_the_rest_to_the_manager(model, scheme, result):
    chain_by_id(model, scheme)
    following = run_until_prefetched(model)
    model.finish(model.running()[0], code=1)
    assert following[0] not in handovers(model)
    model.drain()
    assert not model.agents[0].prefetched
    assert {model.job(job).result for job in following} == {result}
    assert {model.job(job).started for job in following} == {scheme == "afterany"}


def test_a_chain_comes_back_before_its_running_job_is_canceled(model):
    model.submit_many(20, system=CHAIN)
    assert run_until_prefetched(model) == model.face.bound_up_with(model.running())


def test_a_dependent_that_needs_another_job_too_is_not_sent(model):
    other = model.start(system={"duration": 1000})
    ids = model.submit_many(6, system=CHAIN)
    both = [*CHAIN["dependencies"], {"scheme": "afterok", "value": str(other)}]
    last = model.submit(system={"dependencies": both})
    for job in ids:
        model.settle()
        model.finish(job)
    assert handovers(model) == ids[5:] and model.job(last).state is DEPEND


def test_a_chain_does_not_pass_a_job_that_is_queued_before_its_next_link(make_model):
    model = make_model()
    model.submit_many(40, urgency=1, system=CHAIN)
    run_until_prefetched(model)
    model.recall()
    urgent = model.start(urgency=2)
    assert model.drain()[1] == urgent
