"""Shares of a GPU: where they go, what they wait for, and what they are charged."""

import random

import pytest

from headrace.core.queue.reasons import Reasons
from headrace.errors import FormatError, RefusedError
from headrace.formats.sizes import parse_size
from headrace.model.resources.gpus import Gpu, model_properties
from headrace.model.resources.rset import ResourceSet


def gpus(*sizes):
    return tuple(Gpu("", parse_size(size)) for size in sizes)


def limit(seconds):
    return {"duration": seconds}


def places(model, job):
    nodes = model.job(job).attempt.holding.nodes
    return [(node.rank, gpu) for node in nodes for gpu, _ in node.gpu_shares]


def reason(model, job):
    return Reasons(model.core, model.now).of(model.core.jobs[job])


def test_a_share_goes_to_the_fullest_gpu_that_holds_it(make_model):
    model = make_model(nodes=2, cores=8, gpus=2)
    jobs = [model.start(gpus_per_task=share) for share in (0.5, 0.75, 0.25, 0.25, 0.25)]
    assert [places(model, job) for job in jobs] == [[(0, gpu)] for gpu in (0, 1, 1, 0, 0)]
    assert model.start(gpus_per_task=2) in model.running()


def test_a_share_joins_an_open_gpu_on_a_later_node(make_model):
    model = make_model(nodes=2, cores=4, gpus=1)
    whole, _ = model.start(gpus_per_task=1), model.start(gpus_per_task=0.5)
    model.finish(whole)
    assert places(model, model.start(gpus_per_task=0.5)) == [(1, 0)]


@pytest.mark.parametrize(("wanted", "words"), [(1, "1 GPU"), (0.75, "0.75 of a GPU")])
def test_the_leftovers_of_two_gpus_do_not_add_up(make_model, wanted, words):
    model = make_model(cores=8, gpus=2)
    first, _ = (model.start(gpus_per_task=0.6) for _ in range(2))
    waiter = model.start(gpus_per_task=wanted)
    assert reason(model, waiter)[:2] == ("gpus", f"waits for 1 core and {words}")
    model.finish(first)
    assert waiter in model.running()


@pytest.mark.parametrize("policy", ["easy", "conservative"])
def test_shares_backfill_only_until_the_gpu_is_reserved_whole(make_model, policy):
    model = make_model(cores=8, gpus=1, policy=policy)
    first = model.start(gpus_per_task=0.25, system=limit(100))
    whole = model.start(gpus_per_task=1, system=limit(100))
    _, _, short = (model.start(gpus_per_task=0.25, system=limit(t)) for t in (200, 0, 50))
    assert model.running() == [first, short]
    assert reason(model, whole).estimate == model.now + 100


def test_a_whole_gpu_is_not_backfilled_past_a_reserved_share(make_model):
    model = make_model(cores=3, gpus=1, policy="easy")
    first = model.start(cores_per_task=1, system=limit(100))
    model.start(ntasks=1, cores_per_task=1, system=limit(100))
    model.start(cores_per_task=2, gpus_per_task=0.25, system=limit(100))
    assert model.start(gpus_per_task=1, system=limit(500)) not in model.running()
    assert model.start(gpus_per_task=1, system=limit(50)) in model.running()
    assert first in model.running()


def test_gpu_memory_is_counted_on_each_gpu(make_model):
    model = make_model(cores=8, gpus=2, gpu_kinds={0: gpus("30G", "8G")})
    small = model.start(gpu_mem="6G")
    *large, last = (model.start(gpu_mem="10G") for _ in range(4))
    assert [places(model, job) for job in (small, *large)] == [[(0, 1)], *[[(0, 0)]] * 3]
    assert reason(model, last).text == "waits for 1 core and 10G of GPU memory"
    with pytest.raises(RefusedError, match="31G of GPU memory, and no GPU has more than 30G"):
        model.submit(gpu_mem="31G")


def test_a_share_waits_for_the_one_gpu_that_is_large_enough(make_model):
    model = make_model(cores=8, gpus=2, gpu_kinds={0: gpus("30G", "8G")})
    holder, waiter = model.start(gpus_per_task=1), model.start(gpus_per_task=1, gpu_mem="10G")
    assert model.running() == [holder]
    model.finish(holder)
    assert model.job(waiter).attempt.first.nodes[0].gpu_shares == ((0, 10_000),)


def test_a_restart_knows_the_gpus_before_any_agent_is_back(make_model):
    kinds = {0: (Gpu("NVIDIA A100-SXM4-40GB", parse_size("40G")),)}
    model = make_model(cores=8, gpus=1, gpu_kinds=kinds)
    a100 = {"constraints": {"properties": ["a100"]}}
    *running, last = (model.start(gpu_mem="15G", system=a100) for _ in range(3))
    model.restart()
    model.step()
    model.connect_all()
    model.settle()
    assert model.running() == running
    model.finish(running[0])
    assert model.running() == [running[1], last]


def test_a_share_is_charged_as_its_fraction_and_is_in_r(make_model):
    model = make_model(cores=4, gpus=2)
    job = model.start(ntasks=3, gpus_per_task=0.4)
    first = model.job(job).attempt.first
    (entry,) = first.to_dict()["execution"]["R_lite"]
    assert entry["children"]["gpu"] == "0-1"
    assert entry["gpu_shares"] == [[0, 0.4], [0, 0.4], [1, 0.4]]
    assert ResourceSet.from_dict(first.to_dict()) == first
    assert model.face.nodes.used_on(0) == (3, 1.2)
    model.tick(10)
    model.finish(job)
    assert model.job(job).attempt.usage.seconds[1] == 12


def test_a_job_grows_and_shrinks_by_shares(make_model):
    model = make_model(cores=4, gpus=2)
    job = model.start(gpus_per_task=0.5, system={"elastic": {"on-resize": "tasks"}})
    model.core.resizing.grow(model.core.jobs[job], 2, "user")
    model.settle()
    assert sorted(places(model, job)) == [(0, 0), (0, 0), (0, 1)]
    model.core.resizing.shrink(model.core.jobs[job], "user", 1)
    model.settle()
    assert model.start(gpus_per_task=1) in model.running()


def test_a_suspended_job_keeps_its_share_through_a_restart(make_model):
    model = make_model(cores=2, gpus=1)
    job = model.start(cores_per_task=2, gpus_per_task=0.5)
    model.face.controls.suspend(model.face.jobs[job], "")
    model.settle()
    model.restart()
    model.connect_all()
    fits, waits = (model.start(gpus_per_task=0.5) for _ in range(2))
    assert model.job(fits).running and reason(model, waits).kind == "gpus"


def test_a_share_calls_in_a_gpu_that_is_lent(make_model):
    model = make_model(cores=8, gpus=3)
    elastic = {"elastic": {"malleable": True, "on-resize": "tasks"}}
    model.start(ntasks="1-3", gpus_per_task=1, system=elastic)
    shares = model.submit_many(2, gpus_per_task=0.5)
    model.settle()
    assert [places(model, job) for job in shares] == [[(0, 2)]] * 2


def test_a_queue_limits_the_sum_of_the_shares(make_model):
    policy = {"limits": {"job-size": {"max": {"ngpus": 1}, "min": {"ngpus": 1}}}}
    queues = {"gpu": {"policy": policy}}
    model = make_model(cores=16, gpus=4, queues=queues, resources={"gpu-memory": "40G"})
    for size in ({"gpus_per_task": 0.25}, {"gpu_mem": "10G"}):
        with pytest.raises(RefusedError, match=r"allows 1 GPU at most, not 1\.25"):
            model.submit(ntasks=5, system={"queue": "gpu"}, **size)
        assert len(places(model, model.start(ntasks="1-8", system={"queue": "gpu"}, **size))) == 4


def test_a_users_limit_counts_the_shares(make_model):
    queues = {"gpu": {"policy": {"limits": {"per-user": {"ngpus": 1}}}}}
    model = make_model(cores=16, gpus=4, queues=queues)
    jobs = model.submit_many(5, gpus_per_task=0.25, system={"queue": "gpu"})
    model.settle()
    assert model.running() == jobs[:4]


def test_gpu_memory_passes_no_limit_on_a_small_gpu(make_model):
    limits = {"per-user": {"ngpus": 1}}, {"job-size": {"max": {"ngpus": 1}}}
    queues = {name: {"policy": {"limits": each}} for name, each in zip("ab", limits, strict=True)}
    kinds = {0: gpus("8G", "20G", "20G", "80G")}
    model = make_model(cores=16, gpus=4, gpu_kinds=kinds, queues=queues)
    for queue in queues:
        with pytest.raises(RefusedError, match=r"1 GPU.* 1\.5"):
            model.submit(ntasks=2, gpu_mem="15G", system={"queue": queue})
    first, second = (model.start(gpu_mem="15G", system={"queue": "a"}) for _ in range(2))
    assert model.running() == [first] and places(model, first) == [(0, 1)]
    assert reason(model, second).kind == "user-limit"


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ({"gpus_per_task": 1.5}, "or a share of one GPU from 0.0001 to below 1, not 1.5"),
        ({"gpus_per_task": 0.00001}, "from 0.0001"),
        ({"gpus_per_task": float("nan")}, "not nan"),
        ({"gpus_per_task": 2, "gpu_mem": "1G"}, "a share of one GPU; for several"),
        ({"gpu_mem": "10"}, "give a number and a unit"),
        ({"gpu_mem": "1G"}, "no GPU's memory is known; .resources. gpu-memory sets it"),
        (
            {"ntasks": 3, "gpus_per_task": 0.6},
            "3 slots of that size, and the nodes have room for 2",
        ),
        ({"shape": "slot/[core;gpu;gpu=0.5]"}, "whole GPUs or a share of one"),
        ({"shape": "[slot{task}/[core;gpu=0.5];slot{b}/core]"}, "one kind of slot"),
        ({"shape": "node/socket/slot/[core;gpu=0.5]"}, "within a socket"),
    ],
)
def test_what_cannot_be_had_is_refused(make_model, size, message):
    with pytest.raises((FormatError, RefusedError), match=message):
        make_model(cores=4, gpus=2).submit(**size)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("Tesla V100-SXM2-16GB", "tesla-v100-sxm2-16gb v100"),
        ("NVIDIA GeForce RTX 4090", "nvidia-geforce-rtx-4090 rtx4090"),
        ("AMD Instinct MI300X", "amd-instinct-mi300x mi300x"),
        ("Intel(R) Data Center GPU Max 1550", "intel-data-center-gpu-max-1550 max1550"),
        ("", ""),
    ],
)
def test_a_model_gives_two_properties(model, names):
    assert model_properties(model) == set(names.split())


SIZES = [
    *({"gpus_per_task": n} for n in (0.25, 0.5, 0.7, 1, 2)),
    {"gpus_per_task": 0.4, "ntasks": 3},
    {"gpus_per_task": 0.5, "ntasks": 2, "nodes": 2},
    {"gpus_per_task": 0.5, "nodes": 1},
    {"gpu_mem": "10G"},
    {"cores_per_task": 3},
]


@pytest.mark.parametrize("policy", ["easy", "conservative"])
@pytest.mark.parametrize("seed", range(4))
def test_the_head_of_the_queue_starts_no_later_than_it_was_told(make_model, policy, seed):
    chance = random.Random(seed)
    model = make_model(nodes=2, cores=6, gpus=2, policy=policy, resources={"gpu-memory": "32G"})
    waiting = [
        model.submit(system=limit(chance.randint(1, 9) * 100), **chance.choice(SIZES))
        for _ in range(30)
    ]
    model.settle()
    promised = {}
    while running := model.running():
        if head := next((job for job in waiting if not model.job(job).attempt), None):
            promised.setdefault(head, reason(model, head).estimate)
        ends = {job: model.job(job).attempt.limit.expiration for job in running}
        model.tick(min(ends.values()) - model.now)
        for job in (job for job, end in ends.items() if end <= model.now):
            for agent in model.agents.values():
                if job in agent.running:
                    agent.exit(job, 0)
        model.settle()
    assert len(promised) > 3 and not model.core.jobs
    assert all(model.job(job).t_run <= start for job, start in promised.items())
