"""`[policy.limits.per-user]`."""

import pytest

from headrace.core.queue.reasons import Reasons
from headrace.errors import RefusedError
from headrace.model.jobspec.updates import QUEUE_PATH

policies = pytest.mark.parametrize("policy", ["fcfs", "easy", "easy-sjbf", "conservative"])


def per_user(**limits):
    return {"limits": {"per-user": {key.replace("_", "-"): n for key, n in limits.items()}}}


def reason(model, job_id):
    return Reasons(model.core, model.now).of(model.core.jobs[job_id])[:2]


def cores_of(model, job_id):
    return sum(map(len, model.cores_by_rank(job_id).values()))


@policies
def test_a_user_at_the_limit_holds_up_nobody(make_model, policy):
    model = make_model(cores=4, policy=policy, queue_depth=3, rules=per_user(running_jobs=2))
    flood, other = model.submit_many(6, userid=1), model.submit(userid=2, ntasks=2)
    model.settle()
    assert model.running() == [*flood[:2], other]
    text = "waits because a user may have 2 running jobs at once, and 1 has 2"
    assert reason(model, flood[2]) == ("user-limit", text)
    model.finish(flood[0])
    assert model.running() == [*flood[1:3], other]
    model.restart()
    model.connect_all()
    model.settle()
    assert model.running() == [*flood[1:3], other]
    model.drain()
    assert not model.core.jobs


def test_jobs_that_wait_for_resources_use_up_no_limit(make_model):
    model = make_model(cores=4, gpus=1, policy="easy", rules=per_user(running_jobs=2))
    on_gpu = model.submit_many(5, gpus_per_task=1)
    plain = model.start()
    assert model.running() == [on_gpu[0], plain]


def test_cores_and_gpus_are_limited_apart(make_model):
    model = make_model(cores=8, gpus=2, rules=per_user(ncores=4, ngpus=1))
    first, second = model.submit_many(2, gpus_per_task=1)
    wide, narrow = model.start(ntasks=4), model.start(ntasks=3)
    assert model.running() == [first, narrow]
    assert reason(model, wide)[1].endswith("4 cores at once, and 1000 has 4 and it needs 4")
    model.finish(narrow)
    assert reason(model, second)[1].endswith("1 GPU at once, and 1000 has 1 and it needs 1")
    with pytest.raises(RefusedError, match="may have 4 cores at once, and the job needs 5"):
        model.submit(ntasks=5)


def test_a_range_is_cut_to_what_the_user_has_left(make_model):
    model = make_model(cores=8, rules=per_user(ncores=5))
    model.submit(ntasks=2)
    assert cores_of(model, model.start(ntasks="1-8")) == 3


def test_a_malleable_job_borrows_only_up_to_the_limit(make_model):
    model = make_model(cores=8, rules=per_user(ncores=5))
    elastic = {"elastic": {"malleable": True, "on-resize": "tasks"}}
    assert cores_of(model, model.start(ntasks="1-8", system=elastic)) == 5
    assert reason(model, model.start(ntasks=5))[1].endswith(
        "has 1 apart from loans, and it needs 5"
    )


def test_too_many_active_jobs_are_refused(make_model):
    model = make_model(rules=per_user(active_jobs=3))
    first, _ = model.submit_many(2)
    with pytest.raises(RefusedError, match=r"3 active jobs, and 1000 has 2, .* no room for 2 more"):
        model.submit_many(2)
    model.submit_many(3, userid=2)
    model.start()
    model.finish(first)
    model.submit()
    with pytest.raises(RefusedError, match="has 3"):
        model.submit()


def test_a_queue_may_set_its_own(make_model):
    queues = {"a": {}, "b": {}, "free": {"policy": per_user(running_jobs=-1)}}
    queues |= {"own": {"policy": per_user(running_jobs=2)}, "child": {"parent": "own"}}
    model = make_model(cores=16, rules=per_user(running_jobs=1), queues=queues)
    names = ["a", "b", "own", "child", "child", "free", "free"]
    ids = [model.start(system={"queue": name}) for name in names]
    assert model.running() == [ids[0], ids[2], ids[3], *ids[5:]]
    assert "2 running jobs at once in the queue own" in reason(model, ids[4])[1]
    model.update(ids[1], {QUEUE_PATH: "free"})
    model.settle()
    assert ids[1] in model.running()


def test_a_move_into_a_queue_is_refused_past_its_limit(make_model):
    queues = {"a": {}, "few": {"policy": per_user(active_jobs=1)}}
    model = make_model(queues=queues)
    model.start(system={"queue": "few"})
    with pytest.raises(RefusedError, match="1 active job in the queue few"):
        model.update(model.start(system={"queue": "a"}), {QUEUE_PATH: "few"})


def test_no_node_is_asked_for_on_behalf_of_jobs_past_a_limit(make_model):
    model = make_model(rules=per_user(running_jobs=3))
    model.submit_many(50)
    model.settle()
    assert len(list(model.core.allocation.eligible())) == 2
