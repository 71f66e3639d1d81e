"""What `why` foresees, and how much work its answers take."""

import sys
from types import SimpleNamespace

import pytest

from headrace.formats.jobid import JobID
from headrace.server.stored_history import StoredHistory

MINUTE = {"duration": 60}


def history_of(model):
    return StoredHistory(SimpleNamespace(store=model.store, database=model.database))


def why(model, job_id):
    return model.face.explain(model.core.jobs[job_id], history_of(model), model.now, True, True)


def calls_made(action):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


def after(job_id):
    return {**MINUTE, "dependencies": [{"scheme": "afterok", "value": str(job_id)}]}


@pytest.mark.parametrize("policy", ["fcfs", "easy"])
@pytest.mark.parametrize(
    ("holder", "waiter"),
    [
        ({"nodes": 2}, {"nodes": 4}),
        ({"ntasks": 4, "gpus_per_task": 1}, {"gpus_per_task": 1}),
        ({"ntasks": 1}, {"ntasks": 16}),
    ],
)
def test_there_is_no_estimate_behind_a_job_without_a_limit(make_model, policy, holder, waiter):
    model = make_model(nodes=4, cores=4, gpus=1, policy=policy)
    running, queued = model.start(**holder), model.start(**waiter)
    dependent = model.start(system=after(model.start(**waiter, system=MINUTE)))
    for facts in (why(model, queued), why(model, dependent)):
        assert facts["estimate"] is None
        assert facts["why"].endswith(f"since {JobID(running)} (app) has no time limit")


def test_a_job_that_would_fit_waits_as_long_as_the_head_of_the_queue(make_model):
    model = make_model(nodes=4, cores=4)
    running = model.start(nodes=2)
    model.start(nodes=4, system=MINUTE)
    assert f"since {JobID(running)}" in why(model, model.start(system=MINUTE))["why"]


def test_a_queued_job_without_a_limit_is_named_too(make_model):
    model = make_model()
    model.start(system=MINUTE)
    ahead = model.start()
    assert f"since {JobID(ahead)} (app) has no" in why(model, model.start())["why"]


def test_jobs_without_limits_take_as_long_as_their_namesakes_did(make_model):
    model = make_model(nodes=4, cores=4)
    first = model.start()
    model.tick(100)
    model.finish(first)
    model.start(nodes=2)
    model.tick(30)
    assert why(model, model.start(nodes=4))["estimate"] == pytest.approx(70)


def test_the_work_ahead_is_measured_in_its_scarcest_resource(make_model):
    model = make_model(cores=8, gpus=1, queue_depth=2)
    last = model.submit_many(11, gpus_per_task=1, system=MINUTE)[-1]
    model.settle()
    assert 540 <= why(model, last)["estimate"] <= 600


def queue(model, count):
    return model.submit_many(count, system=MINUTE)


def chain(model, count):
    ids = queue(model, 1)
    while len(ids) < count:
        ids.append(model.submit(system=after(ids[-1])))
    return ids


def behind_many_running(model, count):
    model.new_agent(0, cores=count)
    model.submit_many(count)
    return queue(model, count)


@pytest.mark.parametrize("submit", [queue, chain, behind_many_running])
def test_asking_about_every_job_is_linear(make_model, submit):
    def cost(count):
        model = make_model(checked=False)
        ids = submit(model, count)
        model.settle()
        return calls_made(lambda: [why(model, job_id) for job_id in reversed(ids)])

    assert cost(900) < 3.5 * cost(300)


def test_a_long_queue_is_lined_up_in_slices(make_model):
    model = make_model(checked=False)
    ids = queue(model, 20_000)
    model.settle()
    slices = model.face.prepare_to_explain(model.core.jobs[ids[-1]], history_of(model), model.now)
    costs = [calls_made(lambda: next(slices, None)) for _ in range(30)]
    assert max(costs) < sum(costs) / 10
    assert calls_made(lambda: why(model, ids[-1])) < 20_000
    facts = why(model, ids[-1])
    assert f"behind 19998 queued jobs, first {JobID(ids[1])}" in facts["why"]
    assert facts["estimate"] == pytest.approx(19_999 * 60)

    model.tick(60)
    model.finish(ids[0])
    assert calls_made(lambda: why(model, ids[-1])) < 20_000
    assert f"about 19997 queued jobs, first {JobID(ids[2])}" in why(model, ids[-1])["why"]
    for job_id in ids[5000:10_000]:
        model.cancel(job_id)
    model.settle()
    assert "behind 14997 queued jobs" in why(model, ids[-1])["why"]
