"""Growth by units of pools, and for a while."""

import json

import pytest

from headrace import RefusedError

from support.elastic import malleable, pass_time, size

POOLS = {"pools": {"disk": 10}}


EACH_POLICY = pytest.mark.parametrize("model", ["fcfs", "easy", "conservative"], indirect=True)


@pytest.fixture
def model(make_model, request):
    return make_model(nodes=2, cores=2, policy=getattr(request, "param", "easy"), resources=POOLS)


def grow(model, job, count=0, **terms):
    request = model.core.resizing.grow(model.core.jobs[job], count, "user", **terms)
    model.settle()
    return request


def give_back(model, job, units):
    model.core.resizing.shrink_pools(model.core.jobs[job], {"disk": units}, "user")
    model.settle()


def disk(model, job):
    return dict(model.job(job).current.holding.pools).get("disk", 0)


def elastic(model, mode, **options):
    return model.start(system={"elastic": {"on-resize": mode}}, **options)


def test_units_go_back_by_themselves_across_a_restart(model):
    job = model.start(ntasks=3)
    grow(model, job, pools={"disk": 8}, seconds=60)
    waiting = model.start(resources={"disk": 5})
    model.restart()
    model.connect_all()
    pass_time(model, 59)
    assert disk(model, job) == 8 and not model.job(waiting).running
    pass_time(model, 2)
    assert disk(model, job) == 0 and disk(model, waiting) == 5


@EACH_POLICY
def test_units_are_granted_with_no_core_free_and_a_wide_job_ahead(model):
    job = model.start(ntasks=4)
    model.start(ntasks=4, urgency=20)
    grow(model, job, pools={"disk": 8})
    assert disk(model, job) == 8
    model.finish(job)
    assert model.core.scheduler.free_units("disk") == 10


def test_an_early_return_does_not_cost_the_job_its_own_units(model):
    job = model.start(resources={"disk": 2})
    grow(model, job, pools={"disk": 5}, seconds=10)
    give_back(model, job, 3)
    pass_time(model, 11)
    assert disk(model, job) == 2


@EACH_POLICY
def test_a_request_waits_for_another_jobs_term(model):
    first, second = model.start(), model.start()
    grow(model, first, pools={"disk": 8}, seconds=10)
    grow(model, second, pools={"disk": 8}, seconds=10)
    pass_time(model, 15)
    assert (disk(model, first), disk(model, second)) == (0, 8)
    pass_time(model, 6)
    assert disk(model, second) == 0


@pytest.mark.parametrize("mode", ["tasks", "notify", "restart"])
@pytest.mark.parametrize("first", [{"ntasks": 1}, {"nodes": 1}])
def test_any_growth_can_be_for_a_while(model, mode, first):
    job = elastic(model, mode, **first)
    unit = size(model, job)
    grow(model, job, 1, pools={"disk": 3}, seconds=10)
    model.restart()
    model.connect_all()
    pass_time(model, 9)
    assert (size(model, job), disk(model, job)) == (2 * unit, 3)
    pass_time(model, 60)
    assert (size(model, job), disk(model, job)) == (unit, 0) and model.job(job).running


@pytest.mark.parametrize("mode", ["tasks", "notify", "restart"])
def test_each_term_takes_only_its_own(model, mode):
    job = elastic(model, mode)
    for seconds in (10, None, 20):
        grow(model, job, 1, seconds=seconds)
    sizes = []
    for _ in range(3):
        sizes.append(size(model, job))
        pass_time(model, 11)
    assert sizes == [4, 3, 2]


@pytest.mark.parametrize("mode", ["tasks", "notify", "restart"])
def test_what_has_gone_back_early_is_not_taken_again(model, mode):
    job = elastic(model, mode, ntasks=2)
    grow(model, job, 1, seconds=10)
    model.core.resizing.shrink(model.core.jobs[job], "job", 1, confirmed=True)
    pass_time(model, 11)
    assert size(model, job) == 2 and not model.job(job).current.terms


def test_units_alone_restart_nothing(model):
    job = elastic(model, "restart")
    grow(model, job, pools={"disk": 1}, seconds=1)
    model.restart()
    model.connect_all()
    pass_time(model, 2)
    assert model.job(job).current.number == 1 and not disk(model, job)


def test_a_growth_that_waits_outlasts_the_end_of_a_term(model):
    job, _ = elastic(model, "tasks"), model.start(ntasks=2)
    grow(model, job, 1, seconds=10)
    request = grow(model, job, 1)
    pass_time(model, 11)
    assert model.events(job, "grow")[-1].context["request"] == request and size(model, job) == 2


def test_a_request_for_units_outlasts_a_call_for_a_loan(model):
    holder, job = model.start(resources={"disk": 10}), malleable(model, "1-3")
    model.settle()
    grow(model, job, pools={"disk": 4})
    model.start(ntasks=2)
    assert size(model, job) == 1
    model.finish(holder)
    assert disk(model, job) == 4


def test_a_request_for_units_is_no_start_at(model):
    model.start(resources={"disk": 10}, system={"duration": 50})
    grow(model, job := model.start(), pools={"disk": 4})
    assert model.job(job).current.resizing.growing
    assert not model.core.allocation.timed_reservations()


def test_a_suspension_stops_the_term(model):
    job = model.start()
    grow(model, job, pools={"disk": 1}, seconds=10)
    model.core.controls.suspend(model.core.jobs[job], "")
    pass_time(model, 100)
    model.core.controls.resume(model.core.jobs[job])
    pass_time(model, 9)
    assert disk(model, job) == 1
    pass_time(model, 2)
    assert disk(model, job) == 0


def test_a_timeout_withdraws_only_what_still_waits(model):
    job = model.start(ntasks=2)
    model.start(resources={"disk": 8})
    grow(model, job, pools={"disk": 2}, timeout=0)
    grow(model, job, pools={"disk": 2}, timeout=5)
    model.restart()
    model.connect_all()
    pass_time(model, 6)
    (lapse,) = model.events(job, "resize-lapse")
    assert "not granted within 5" in lapse.context["note"] and disk(model, job) == 2


@pytest.fixture
def hr(simulated):
    config = "[resources]\npools = {disk = 10}\n[policy.limits.per-user]\nncores = 7\n"
    config += "[queues.small.policy.limits.job-size.max]\nncores = 3\n[queues.big]\n"
    config += '[policy.jobspec.defaults.system]\nqueue = "big"\n'
    return simulated.start("--test-size=4", "--test-cores=2", config=config)


def running(hr, **options):
    job = hr.sh("sleep 999", **options)
    job.wait_event("start")
    return job


def test_the_history_of_a_growth_keeps_its_columns(hr):
    job = running(hr)
    hr("job", "grow", "--wait", job.id, "--resource", "disk=8")
    hr("job", "shrink", job.id, "--resource", "disk=8")
    heading, *lines = hr("job", "resources", "--history", job.id).stdout.splitlines()
    assert "shrink-request" in lines[-2]
    assert {line.index("node") for line in lines} == {heading.index("NODELIST")}


def test_the_commands_borrow_explain_and_withdraw(hr):
    job, other = running(hr), running(hr)
    hr("job", "grow", "--wait", job.id, "--resource", "disk=8", "--for", "5m")
    held = json.loads(hr("job", "resources", "--json", job.id).stdout)
    assert held["pools"] == held["borrowed"] == held["due_back"][0]["pools"] == {"disk": 8}
    assert job.resource_set()["execution"]["pools"] == {"disk": 8}
    assert "+disk=8" in hr("job", "resources", job.id).stdout
    assert "gives back 8 of disk in" in job.why()
    other.grow(resources={"disk": 4}, give_up_after="1m")
    assert "growing by 4 of disk, and waits for disk, of which 2 are free, for" in other.why()
    hr("job", "grow", "--cancel", other.id)
    assert "no growth" in hr.refusal("job", "grow", "--cancel", other.id)
    with pytest.raises(RefusedError, match="not granted within"):
        other.grow(resources={"disk": 4}, give_up_after=1, wait=True)
    hr("job", "shrink", "--wait", job.id, "--resource", "disk=8")
    assert job.resources().pools == {} and "gives back" not in job.why()


def test_a_job_on_a_drained_machine_can_still_borrow(hr):
    job = running(hr, queue="small")
    hr("resource", "drain", "0-3")
    job.grow(resources={"disk": 1}, give_up_after=0, wait=True)
    assert job.resources().pools == {"disk": 1}


def test_a_shape_brings_its_pools(hr):
    job = running(hr)
    job.grow(2, shape="slot/[core;disk=3]", wait=True)
    assert (job.resources().ncores, job.resources().pools) == (3, {"disk": 6})
    assert "needs 11 of disk" in hr.refusal("job", "grow", job.id, "--resource=disk=5")


def test_what_a_submit_could_not_have_is_refused(hr):
    small, big = running(hr, queue="small"), running(hr, nodes=1, ntasks=1)
    for job, words, expected in [
        (big, "--shape=slot/[core;disk=99] 1", "needs 99 of disk, and the instance has 10"),
        (big, "--resource=tape=1", "has no 'tape'"),
        (small, "--shape=slot/core=2 2", "allows 3 cores at most, not 5"),
        (big, "--shape=slot=7/core 1", "may have 7 cores at once"),
        (big, "4", "needs 5 nodes"),
        (big, "--shape=node/slot/core 4", "beside the 1 node that the job has"),
        (big, "--shape=slot/core=2 --same-nodes 1", "on the job's 1 node"),
        (big, "--resource=disk=0", "1 or more"),
        (big, "--resource=disk=1 --same-nodes", "give a count"),
        (big, "1 --for=0", "--for must be"),
        (big, "1 --timeout=soon", "--timeout"),
    ]:
        assert expected in hr.refusal("job", "grow", job.id, *words.split())
    assert "only the job's id" in hr.refusal("job", "grow", big.id, 1, "--cancel", status=2)
    assert "give a count" in hr.refusal("job", "grow", big.id, status=2)
    assert "has none of disk" in hr.refusal("job", "shrink", big.id, "--resource=disk=1")
    small.grow(shape="slot/core=2", count=1, wait=True)
    assert "allows 3 cores at most, not 4" in hr.refusal("job", "grow", small.id, 1)
