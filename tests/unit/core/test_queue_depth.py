"""The queue depth bounds what a decision costs, and hides no job that could run."""

import random

import pytest

from headrace.core.queue.allocation import Allocation
from headrace.model.job.states import SCHED
from headrace.sched.policies import SchedulingPolicy

backfilling = pytest.mark.parametrize("policy", ["easy", "easy-sjbf", "conservative"])


def limit(seconds):
    return {"duration": seconds}


@backfilling
def test_jobs_that_wait_for_a_gpu_leave_no_core_idle(make_model, policy):
    model = make_model(cores=8, gpus=1, policy=policy, queue_depth=3)
    on_gpu = model.submit_many(10, gpus_per_task=1, system=limit(300))
    model.settle()
    plain = model.submit_many(10, system=limit(10))
    model.settle()
    assert model.running() == [on_gpu[0], *plain[:7]]


def test_so_it_is_on_the_defaults(make_model):
    model = make_model(cores=8, gpus=1, policy="easy")
    on_gpu = model.submit_many(40, gpus_per_task=1)
    model.settle()
    plain = model.submit_many(10)
    model.settle()
    assert model.running() == [on_gpu[0], *plain[:7]]
    for job in plain:
        model.finish(job)
    assert model.running() == on_gpu[:1]


@backfilling
def test_a_short_job_is_found_among_long_ones_that_ask_for_the_same(make_model, policy):
    model = make_model(cores=2, policy=policy, queue_depth=2)
    first, wide = model.start(system=limit(100)), model.start(ntasks=2, system=limit(100))
    for seconds in range(200, 220):
        model.submit(system=limit(seconds))
    short = model.start(system=limit(50))
    assert model.running() == [first, short]
    model.finish(short)
    model.finish(first)
    assert model.running() == [wide]


def test_nothing_passes_under_fcfs(make_model):
    model = make_model(cores=8, gpus=1, policy="fcfs", queue_depth=2)
    on_gpu = model.submit_many(5, gpus_per_task=1)
    model.start()
    assert model.running() == on_gpu[:1]


def test_a_job_is_found_among_hundreds_of_different_requests(make_model):
    model = make_model(cores=4, memory=1 << 30, policy="easy", queue_depth=2, checked=False)
    first = model.start(mem="600M")
    for megabytes in range(600, 800):
        model.submit(mem=f"{megabytes}M")
    small = model.start(mem="1M")
    assert model.running() == [first, small]


class FavoursUser7(SchedulingPolicy):
    def schedule(self, cycle):
        for request in sorted(cycle.queue, key=lambda request: request.userid != 7):
            cycle.start(request)


class StartsNothing(SchedulingPolicy):
    def schedule(self, cycle):
        pass


def test_a_sites_policy_sees_each_users_first_job_behind_a_flood(make_model):
    model = make_model(queue_depth=4)
    model.policies["own"] = FavoursUser7
    model.face.queues.load_policy("own")
    flood = model.submit_many(20)
    model.settle()
    other = model.start(userid=7)
    assert model.drain() == [flood[0], other, *flood[1:]]


def test_the_core_comes_to_rest_when_a_policy_refuses_what_it_is_offered(make_model):
    model = make_model(cores=4, memory=1 << 30, queue_depth=2, checked=False)
    model.policies["own"] = StartsNothing
    model.face.queues.load_policy("own")
    for megabytes in range(1, 150):
        model.submit(mem=f"{megabytes}M")
    for _ in range(4):
        model.step()
    assert not model.core.busy


def test_a_decision_makes_as_many_requests_for_a_long_queue_as_for_a_short(make_model, monkeypatch):
    def requests_made(queued):
        model = make_model(cores=8, gpus=1, policy="easy", checked=False)
        for userid in range(queued // 50):
            model.submit_many(50, gpus_per_task=1, userid=userid)
        model.settle()
        made, make = [], Allocation._request_for
        with monkeypatch.context() as patch:
            patch.setattr(Allocation, "_request_for", lambda *a: made.append(a) or make(*a))
            model.finish(model.running()[0])
        return len(made)

    assert requests_made(100) == requests_made(2000) < 10


@pytest.mark.parametrize("seed", range(10))
def test_at_rest_no_queued_job_could_start(make_model, seed):
    pick = random.Random(seed).choice
    policy = pick(["easy", "easy-sjbf", "conservative"])
    model = make_model(nodes=2, cores=4, gpus=1, policy=policy, queue_depth=pick([1, 3]))
    for _ in range(60):
        size = pick([{}, {"ntasks": 3}, {"nodes": 2}, {"gpus_per_task": 1}])
        model.start(userid=pick([1, 2, 3]), system=limit(pick([0, 20, 90, 400])), **size)
        if pick([True, False, False]):
            model.finish(pick(model.running()))
        allocation = model.core.allocation
        could_start = allocation._start_test(model.core.queues.find(None), model.now)
        for job in model.core.jobs.values():
            if job.state is SCHED and job.id in allocation.pending_of(job).behind:
                assert not could_start(job, job.duration)
