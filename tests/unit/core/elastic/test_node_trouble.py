"""Elastic jobs on nodes that fail their prologs or are lost, and programs that do not answer."""

import pytest

from headrace.model.job.states import RUN, Result
from headrace.model.orders import Exited

from support.elastic import malleable, pass_time, ranks, resizes, size

MODES = ["tasks", "notify", "restart"]


def end_prologs(model, failing):
    for rank, agent in model.agents.items():
        for key in list(agent.scripts):
            agent.end_script(key, rank in failing)
            model.settle()


def busy_ranks(model):
    return [rank for rank, agent in model.agents.items() if agent.running]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_growth_goes_on_without_the_nodes_whose_prologs_fail(make_model, mode, restarts):
    model = make_model(nodes=4, node={"prolog": ["p"]})
    job = model.start(nodes=1, system={"elastic": {"on-resize": mode}})
    model.end_scripts()
    model.core.resizing.grow(model.core.jobs[job], 3, "user")
    model.settle()
    model.agents[1].end_script(*model.agents[1].scripts, 1)
    model.settle()
    if restarts:
        model.restart()
        model.connect_all()
        model.settle()
    end_prologs(model, failing=[3])
    assert (ranks(model, job), list(model.core.registry.drains)) == ([0, 2], [1, 3])
    assert busy_ranks(model) == ([0] if mode == "notify" else [0, 2])
    assert model.job(job).current.number == 1 + (mode == "restart")
    model.finish(job)
    assert model.job(job).result is Result.COMPLETED


@pytest.mark.parametrize("mode", MODES)
def test_a_malleable_job_starts_without_a_lent_node_whose_prolog_fails(make_model, mode):
    model = make_model(nodes=4, node={"prolog": ["p"]})
    job = malleable(model, {"nodes": "1-4"}, mode)
    model.settle()
    end_prologs(model, failing=[2])
    model.end_scripts()
    assert ranks(model, job) == busy_ranks(model) == [0, 1, 3]
    model.finish(job)
    assert model.job(job).result is Result.COMPLETED


def test_a_failed_prolog_under_its_minimum_fails_the_job(make_model):
    model = make_model(nodes=2, node={"prolog": ["p"]})
    job = malleable(model, {"nodes": "1-2"})
    model.settle()
    end_prologs(model, failing=[0])
    assert model.job(job).fatal.type == "prolog"


@pytest.mark.parametrize("leaving", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_it_grows_back_after_it_lost_a_node_in_the_midst_of_a_shrink(make_model, mode, leaving):
    model = make_model(nodes=4)
    model.lingering = True
    job = malleable(model, {"nodes": "1-4"}, mode, grace=10)
    model.settle()
    rigid = model.start(nodes=2)
    going = {share.rank for share in model.job(job).current.resizing.shrinking.resources.nodes}
    model.new_agent(min(going if leaving else {1, 2, 3} - going))
    model.settle()
    model.lingering = False
    if mode == "notify":
        model.core.resizing.confirm(model.core.jobs[job])
    for agent in model.agents.values():
        for key in [key for key, _ in agent.in_grace if key in agent.running]:
            agent.exit(key, 143)
    model.settle()
    model.finish(rigid)
    pass_time(model, 20)
    attempt = model.job(job).current
    assert (ranks(model, job), len(attempt.shards), attempt.tries) == ([0, 1, 2, 3], 4, 1)


def test_a_lost_node_leaves_an_allowed_size_in_one_shrink(make_model):
    model = make_model(nodes=4, cores=4)
    job = malleable(model, "1-16:2:*")
    model.settle()
    model.lose(2)
    pass_time(model, 20)
    assert (size(model, job), resizes(model, job)) == (8, ["shrink"])


def test_a_missed_confirm_costs_a_retry(make_model):
    model = make_model(cores=2)
    system = {"elastic": {"on-resize": "notify", "grace": 5}, "retry": {"count": 1}}
    job = model.start(ntasks=2, system=system)
    for number in (1, 2):
        assert (model.job(job).state, model.job(job).current.number) == (RUN, number)
        model.core.resizing.shrink(model.core.jobs[job], "user", count=1)
        pass_time(model, 6)
    assert model.job(job).fatal.type == "resize"


def test_no_slot_of_a_growth_starts_on_a_node_whose_prolog_failed(make_model):
    model = make_model(nodes=2, cores=2, node={"prolog": ["p"]})
    job = model.start(ntasks=2, system={"elastic": {"on-resize": "tasks"}})
    model.end_scripts()
    model.core.resizing.grow(model.core.jobs[job], 2, "user")
    model.settle()
    model.lingering = True  # so that a task which did start would still be seen
    end_prologs(model, failing=[1])
    assert busy_ranks(model) == [0]


def test_an_epilog_is_ordered_again_once_a_shutdown_has_killed_a_growths_prolog(make_model):
    model = make_model(nodes=2, node={"prolog": ["p"], "epilog": ["e"]})
    job = model.start(nodes=1, system={"elastic": {"on-resize": "tasks"}})
    model.end_scripts()
    model.core.resizing.grow(model.core.jobs[job], 1, "user")
    model.settle()
    model.cancel(job)
    model.settle()
    agent = model.agents[1]
    _, order = agent.scripts.popitem()  # a real agent ignores it while the prolog runs
    model.launches.clear()
    agent.reports.append(Exited(job, order.attempt, model.now, 15, 0, 0.0, interrupted=True))
    model.settle()
    assert [order.kind for order in agent.scripts.values()] == ["epilog"]
