import random

import pytest

from headrace.core.queue.reasons import Reasons
from headrace.model.job.urgency import EXPEDITE

backfilling = pytest.mark.parametrize("policy", ["easy", "easy-sjbf", "conservative"])
any_policy = pytest.mark.parametrize("policy", ["fcfs", "easy", "easy-sjbf", "conservative"])


def start(model, seconds=0, **size):
    return model.start(system={"duration": seconds, **size.pop("system", {})}, **size)


def reason(model, job):
    return Reasons(model.core, model.now).of(model.core.jobs[job])


@backfilling
@pytest.mark.parametrize("machine", [{"cores": 4}, {"nodes": 4}, {"nodes": 2, "cores": 2}])
def test_only_what_cannot_delay_the_head_passes_it(make_model, policy, machine):
    model = make_model(policy=policy, **machine)
    first, head = start(model, 100, ntasks=2), start(model, 100, ntasks=4)
    _long, short = start(model, 101), start(model, 100)
    assert model.running() == [first, short]
    assert reason(model, head).estimate == model.now + 100


@backfilling
def test_a_long_job_gets_what_the_head_can_spare(make_model, policy):
    model = make_model(policy=policy, nodes=4)
    first, _head = start(model, 100, ntasks=2), start(model, 100, ntasks=3)
    spare, _other = start(model, 999), start(model, 999)
    assert model.running() == [first, spare]


@pytest.mark.parametrize(("policy", "winner"), [("easy", 0), ("easy-sjbf", 1)])
def test_sjbf_backfills_the_shortest_first(make_model, policy, winner):
    model = make_model(policy=policy, cores=2)
    first, _head = start(model, 100), start(model, 100, ntasks=2)
    candidates = [model.submit(system={"duration": seconds}) for seconds in (90, 10)]
    model.settle()
    assert model.running() == [first, candidates[winner]]


@pytest.mark.parametrize(("policy", "passes"), [("easy", True), ("conservative", False)])
def test_conservative_protects_the_second_in_line_too(make_model, policy, passes):
    model = make_model(policy=policy, cores=4)
    start(model, 100, ntasks=3), start(model, 100, ntasks=2), start(model, 100, ntasks=4)
    assert (start(model, 250) in model.running()) == passes


def test_a_job_that_ends_late_costs_no_reservation_its_turn(make_model):
    model = make_model(policy="conservative", cores=2)
    ids = [start(model, 10, ntasks=2) for _ in range(4)]
    for job in ids:
        assert model.running() == [job]
        model.tick(10.5)
        model.finish(job)


@backfilling
def test_jobs_without_a_limit_use_just_the_cores_that_the_head_does_not_need(make_model, policy):
    model = make_model(policy=policy, cores=4)
    first, head = start(model, ntasks=2), start(model, ntasks=3)
    stream = [start(model) for _ in range(5)]
    assert model.running() == [first, stream[0]]
    model.finish(stream[0])
    assert model.running() == [first, stream[1]]
    model.finish(first)
    assert head in model.running()


@backfilling
@pytest.mark.parametrize("need", [{"gpus_per_task": 1}, {"resources": {"key": 1}}, {"mem": "3G"}])
def test_no_core_idles_for_a_job_that_waits_for_something_else(make_model, policy, need):
    model = make_model(
        policy=policy, cores=4, gpus=1, memory=4 << 30, resources={"pools": {"key": 1}}
    )
    holder, waiting = start(model, **need), start(model, **need)
    others = [start(model) for _ in range(3)]
    assert model.running() == [holder, *others]
    assert reason(model, waiting).kind in ("gpus", "pool", "memory", "cores")
    model.finish(holder)
    assert waiting in model.running()


@backfilling
@pytest.mark.parametrize("seed", range(12))
def test_a_stream_without_limits_starves_nothing_even_beside_an_endless_job(
    make_model, policy, seed
):
    draw = random.Random(seed)
    model = make_model(policy=policy, nodes=2, cores=4, checked=False)
    endless = start(model, ntasks=(taken := draw.randint(1, 4)))
    for _ in range(8 - taken):
        start(model)
    large = start(model, ntasks=draw.randint(2, 8 - taken))
    for _ in range(60):
        start(model, ntasks=draw.choice([1, 1, 2]))
        if large in (running := model.running()):
            return
        model.finish(draw.choice([job for job in running if job != endless]))
    pytest.fail("the large job never started")


@any_policy
def test_an_expedited_job_takes_the_place_of_every_reservation(make_model, policy):
    model = make_model(policy=policy, cores=2, queue_depth=2)
    first = start(model, 100)
    waiting = [start(model, 100, ntasks=2) for _ in range(5)]
    urgent = start(model, 999, urgency=EXPEDITE)
    assert model.running() == [first, urgent]
    assert model.drain()[2:] == waiting


@any_policy
def test_jobs_for_a_drained_node_hide_no_others_however_many(make_model, policy):
    model = make_model(policy=policy, nodes=2, queue_depth=2)
    model.core.registry.drain(1, "fans")
    stuck = model.submit_many(10, nodes=2)
    other = start(model)
    assert model.running() == [other]
    assert reason(model, stuck[-1])[:2] == (
        "node-drained",
        "waits for 2 whole nodes, and node1 is drained (fans)",
    )
    model.core.registry.undrain(1)
    assert model.drain() == [other, *stuck]


@backfilling
def test_a_job_far_past_its_limit_no_longer_keeps_other_nodes_idle(make_model, policy):
    model = make_model(policy=policy, nodes=2)
    hung, _head = start(model, 10), start(model, 10, nodes=2)
    model.tick(100)
    assert [hung, start(model, 500)] == model.running()


def test_a_longer_limit_moves_the_estimate(make_model):
    model = make_model(policy="easy", cores=2)
    first, head, behind = start(model, 10), start(model, 10, ntasks=2), start(model, 50)
    assert reason(model, behind) == ("priority", "waits its turn for 1 core", model.now + 20, True)
    model.set_duration(first, 60)
    model.settle()
    assert model.running() == [first, behind]
    assert reason(model, head).estimate == model.now + 60


@pytest.mark.parametrize(("waited", "first"), [(150, "new"), (250, "old")])
def test_aging_counts_a_wait_as_urgency(make_model, waited, first):
    model = make_model(scheduler={"aging": "100s"})
    blocker, old = start(model), start(model, urgency=14)
    model.tick(waited)
    jobs = {"old": old, "new": start(model), "urgent": start(model, urgency=EXPEDITE)}
    assert model.drain()[:3] == [blocker, jobs["urgent"], jobs[first]]


@any_policy
def test_a_full_queue_does_not_hold_up_another(make_model, policy):
    queues = {"batch": {"hosts": "node0"}, "debug": {"hosts": "node1"}}
    model = make_model(policy=policy, nodes=2, queue_depth=2, queues=queues)
    first, *_ = model.submit_many(9, system={"queue": "batch"})
    debug = start(model, system={"queue": "debug"})
    assert (model.running(), list(model.cores_by_rank(debug))) == ([first, debug], [1])


@any_policy
def test_a_queue_that_shares_nodes_cannot_starve_another(make_model, policy):
    model = make_model(policy=policy, cores=2, queues={"big": {}, "small": {}})
    first = start(model, system={"queue": "small"})
    big = start(model, ntasks=2, system={"queue": "big"})
    small = [start(model, system={"queue": "small"}) for _ in range(2)]
    assert model.drain() == [first, big, *small]
