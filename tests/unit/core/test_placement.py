import pytest

from headrace.errors import RefusedError
from headrace.model.job.states import Result


def test_slots_fill_the_lowest_ranks_and_cores_first(make_model):
    model = make_model(nodes=2, cores=4)
    first, second = model.start(ntasks=3), model.start(ntasks=3)
    assert model.cores_by_rank(first) == {0: (0, 1, 2)}
    assert model.cores_by_rank(second) == {0: (3,), 1: (0, 1)}


def test_a_slot_is_never_split_over_nodes(make_model):
    model = make_model(nodes=2, cores=3)
    assert model.cores_by_rank(model.start(ntasks=2, cores_per_task=2)) == {0: (0, 1), 1: (0, 1)}


def test_tasks_are_numbered_in_blocks_over_the_nodes(make_model):
    model = make_model(nodes=2, cores=4)
    job = model.start(nodes=2, ntasks=5)
    launches = [agent.running[job] for agent in model.agents.values()]
    layout = [(one.node_index, one.groups[0].ranks, one.total_tasks) for one in launches]
    assert layout == [(0, (0, 1, 2), 5), (1, (3, 4), 5)]


@pytest.mark.parametrize(
    ("count", "size"), [("2-4", 4), ("2+", 7), ("1-16:2:*", 4), ("2-8:2", 6), ("3,5,9", 5)]
)
def test_a_moldable_job_takes_the_largest_allowed_size_that_fits_now(make_model, count, size):
    model = make_model(cores=8)
    model.start()
    launch = model.agents[0].running.get(model.start(ntasks=count))
    assert (len(launch.cores), launch.total_tasks) == (size, size)


def test_a_moldable_job_waits_for_its_minimum(make_model):
    model = make_model(nodes=3)
    blocker, job = model.start(nodes=2), model.start(nodes="2-8")
    assert model.running() == [blocker]
    model.agents[1].exit(blocker)
    model.settle()
    assert list(model.cores_by_rank(job)) == [1, 2]


def test_an_exclusive_job_takes_an_idle_node_whole(make_model):
    model = make_model(nodes=2, cores=2, gpus=1)
    model.start()
    launch = model.agents[1].running.get(model.start(nodes=1))
    assert (launch.cores, launch.gpus, launch.total_tasks) == ((0, 1), (0,), 1)


def test_an_exclusive_job_shares_with_none_before_or_after(make_model):
    model = make_model(cores=4)
    before, exclusive, after = model.start(), model.start(nodes=1), model.start()
    for job in (before, exclusive, after):
        assert model.running() == [job]
        model.finish(job)


def test_nodes_asked_for_with_tasks_are_shared(make_model):
    model = make_model(nodes=2, cores=2)
    ids = [model.start(nodes=2, ntasks=2) for _ in range(2)]
    assert model.running() == ids


def test_a_gpu_goes_to_one_job_at_a_time(make_model):
    model = make_model(cores=4, gpus=2)
    plain = model.start()
    first, second, third = (model.start(gpus_per_task=1) for _ in range(3))
    running = model.agents[0].running
    assert {job: one.gpus for job, one in running.items()} == {plain: (), first: (0,), second: (1,)}
    model.finish(second)
    assert running[third].gpus == (1,)


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ({"ntasks": 7}, "needs 7 cores, and the instance has 6"),
        ({"ntasks": "7-9"}, "needs 7 cores, and the instance has 6"),
        ({"cores_per_task": 4}, "needs 4 cores on one node, and no node has more than 3"),
        ({"nodes": 1, "ntasks": 4}, "needs 4 cores on one node"),
        ({"nodes": 3}, "needs 3 nodes, and the instance has 2"),
        ({"gpus_per_task": 2}, "needs 2 GPUs on one node, and no node has more than 1"),
        ({"ntasks": 3, "gpus_per_task": 1}, "needs 3 GPUs, and the instance has 2"),
        ({"ntasks": 3, "cores_per_task": 2}, "needs 3 slots of that size.*room for 2"),
    ],
)
def test_what_can_never_fit_is_refused_saying_by_how_much(make_model, size, reason):
    model = make_model(nodes=2, cores=3, gpus=1)
    with pytest.raises(RefusedError, match=f"can never fit: it {reason}"):
        model.submit(**size)
    assert model.step().events == []


def test_a_job_waits_for_a_node_that_is_only_down(make_model):
    model = make_model(nodes=2)
    model.lose(1)
    job = model.start(nodes=2)
    assert model.running() == []
    model.connect(1)
    assert model.drain() == [job]


@pytest.mark.parametrize("change", ["shrinks", "leaves"])
def test_a_pending_job_fails_once_it_can_no_longer_fit(make_model, change):
    model = make_model(nodes=2, cores=2)
    model.start()
    job = model.start(ntasks=4)
    if change == "shrinks":
        model.new_agent(1, cores=1)
    else:
        model.core.nodes.remove(1)
    model.settle()
    ended = model.job(job)
    assert (ended.result, ended.exception.type) == (Result.FAILED, "alloc")
    assert "needs 4 cores" in ended.exception.note
