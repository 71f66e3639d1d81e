"""How malleable jobs share the machine, and how many resizes that takes."""

import pytest

from support.elastic import malleable, pass_time, ranks, resizes, size


@pytest.fixture
def model(make_model):
    return make_model(nodes=4, cores=4, policy="easy")


@pytest.mark.parametrize("mode", ["tasks", "restart"])
def test_a_newcomer_starts_with_its_share_after_one_shrink(model, mode):
    light = malleable(model, "1-16", mode)
    model.settle()
    heavy = malleable(model, "1-16", mode, weight=3)
    pass_time(model, 60)
    assert (size(model, light), size(model, heavy)) == (4, 12)
    assert (resizes(model, light), resizes(model, heavy)) == (["shrink"], [])


def test_a_rigid_job_costs_each_its_share_and_gives_it_back(model):
    jobs = [malleable(model, "1-16"), malleable(model, "1-16")]
    pass_time(model, 60)
    rigid = model.start(ntasks=6)
    pass_time(model, 60)
    assert [size(model, job) for job in jobs] == [5, 5]
    model.finish(rigid)
    pass_time(model, 60)
    assert [(size(model, job), resizes(model, job)) for job in jobs] == [
        (8, ["shrink", "grow"])
    ] * 2


def test_shares_are_of_cores_whatever_the_units(model):
    by_slot = malleable(model, "4-16")
    model.settle()
    by_node = malleable(model, {"nodes": "1-4"})
    pass_time(model, 60)
    assert (size(model, by_slot), size(model, by_node)) == (8, 8)


def test_nobody_shrinks_for_a_job_that_could_not_use_it(model):
    free = malleable(model, "1-16")
    confined = malleable(model, "1-16", weight=9, system={"constraints": {"ranks": ["3"]}})
    pass_time(model, 60)
    assert (size(model, free), size(model, confined)) == (12, 4)
    assert resizes(model, free) == []


def test_a_users_jobs_share_what_the_users_limit_allows(make_model):
    model = make_model(nodes=4, cores=4, rules={"limits": {"per-user": {"ncores": 10}}})
    rigid, first = model.start(), malleable(model, "1-16")
    model.settle()
    second = malleable(model, "1-16")
    model.finish(rigid)
    pass_time(model, 60)
    assert (size(model, first), size(model, second)) == (5, 5)


@pytest.mark.parametrize(("sizes", "left"), [("1-16", 12), ("1-16:2:*", 8)])
def test_a_loan_leaves_a_drained_node_and_a_minimum_stays(model, sizes, left):
    job = malleable(model, sizes)
    model.settle()
    model.face.nodes.drain("2", "", "new")
    pass_time(model, 60)
    assert (size(model, job), resizes(model, job)) == (left, ["shrink"])
    assert 2 not in ranks(model, job)
    model.face.nodes.drain("0-1,3", "", "new")
    pass_time(model, 60)
    assert (size(model, job), ranks(model, job)) == (1, [0])


@pytest.mark.parametrize(("jobs", "apart"), [(3, 0.1), (1, 2)])
def test_nodes_that_come_free_together_cost_one_restart(model, jobs, apart):
    job = malleable(model, {"nodes": "1-4"}, "restart")
    model.submit_many(jobs, nodes=3 // jobs)
    pass_time(model, 60)
    for rank in (1, 2, 3):
        model.agents[rank].exit(*model.agents[rank].running)
        pass_time(model, apart)
    pass_time(model, 60)
    assert (ranks(model, job), model.job(job).current.number) == ([0, 1, 2, 3], 2)


def test_it_gives_way_in_one_step_to_the_largest_size_that_fits(model):
    job = malleable(model, "1-16:2:*", "restart")
    model.settle()
    model.start(ntasks=3)
    pass_time(model, 60)
    assert (size(model, job), model.job(job).current.number) == (8, 2)


def test_cores_on_their_way_back_are_not_taken_twice_for_a_users_limit(make_model):
    model = make_model(nodes=4, cores=4, rules={"limits": {"per-user": {"ncores": 12}}})
    jobs = [malleable(model, "2-6"), malleable(model, "1-4:2:*")]
    pass_time(model, 60)
    model.lingering = True
    jobs.append(malleable(model, "1-16"))
    pass_time(model, 10)
    assert [model.job(job).current.resizing.count for job in jobs] == [1, 0, 0]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_loan_is_called_in_for_a_job_that_its_users_limit_holds_back(make_model, restarts):
    model = make_model(nodes=4, cores=4, rules={"limits": {"per-user": {"ncores": 8}}})
    pool = malleable(model, "2-16")
    pass_time(model, 60)
    model.lingering = True
    first, second, too_many = (model.start(ntasks=3) for _ in range(3))
    if restarts:
        model.restart()
        model.connect_all()
        model.settle()
    assert model.running() == [pool]  # though 8 cores are idle
    pass_time(model, 100)
    for agent in model.agents.values():
        for key in [key for key, launch in agent.running.items() if launch.groups[0].ranks[0] >= 2]:
            agent.exit(key, 143)
            pass_time(model, 6)
    assert (model.running(), size(model, pool)) == ([pool, first, second], 2)
    assert not model.job(too_many).running


def test_a_users_limit_on_gpus_calls_in_only_loans_of_gpus(make_model):
    model = make_model(nodes=2, cores=8, gpus=4, rules={"limits": {"per-user": {"ngpus": 4}}})
    plain = malleable(model, "1-6")
    training = malleable(model, {"ntasks": "1-8", "gpus_per_task": 1})
    pass_time(model, 60)
    urgent = model.start(gpus_per_task=3)
    pass_time(model, 60)
    assert [size(model, job) for job in (plain, training, urgent)] == [6, 1, 1]
    assert resizes(model, plain) == []


def test_a_job_that_is_confined_gets_its_share_from_one_that_has_just_grown(make_model):
    model = make_model(nodes=4, cores=4)
    rigid = model.start(nodes=3)
    doubling = malleable(model, "1-16:2:*", "restart")
    confined = malleable(model, "1-16", system={"constraints": {"ranks": ["3"]}})
    pass_time(model, 60)
    before = len(resizes(model, confined))
    model.finish(rigid)
    pass_time(model, 120)
    assert (size(model, doubling), size(model, confined)) == (8, 3)
    assert resizes(model, confined)[before:] == ["grow"]
