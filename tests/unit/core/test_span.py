"""Jobs on several providers: kept within one, split by `--span`, and joined again."""

import pytest

from headrace.core.queue.reasons import Reasons
from headrace.errors import RefusedError

SPAN = {"placement": {"span": True}}
MALLEABLE = {"elastic": {"on-resize": "tasks", "malleable": True}}


@pytest.fixture
def sites(make_model):
    """`groups` has the allocation of each node, where "" is a node that was joined by hand."""

    def make(groups=("a/1",) * 4 + ("b/1",) * 4, **options):
        model = make_model(nodes=0, **options)
        for rank, group in enumerate(groups):
            model.new_agent(rank, group=group)
        model.settle()
        return model

    return make


def ranks(model, job):
    return sorted(model.job(job).attempt.on_rank)


def occupy(model, *held):
    return [model.start(nodes=1, system={"constraints": {"ranks": [str(r)]}}) for r in held]


def free_up(model, jobs):
    model.tick(10)
    for job in jobs:
        model.finish(job)
    model.tick(10)
    model.settle()


@pytest.mark.parametrize("size", [{"nodes": 4}, {"ntasks": 4}])
def test_a_job_waits_until_one_provider_can_hold_it(sites, size):
    model = sites()
    holders = occupy(model, 0, 1, 4, 5)
    job = model.start(**size)
    text = Reasons(model.core, model.now).of(model.core.jobs[job]).text
    assert "the fullest fit is provider a with 2 of the 4" in text and "--span" in text
    free_up(model, holders[2:])
    assert ranks(model, job) == [4, 5, 6, 7]


def test_with_span_it_starts_on_both_and_its_tasks_can_tell(sites):
    model = sites()
    occupy(model, 0, 1, 4, 5)
    job = model.start(nodes=4, system=SPAN)
    launches = [model.agents[rank].running[job] for rank in (2, 3, 6, 7)]
    assert [dict(launch.location)["provider"] for launch in launches] == ["a", "a", "b", "b"]
    assert {launch.providers for launch in launches} == {("a", "b")}


def test_it_is_split_only_if_it_must_be(sites):
    model = sites()
    occupy(model, 0)
    assert ranks(model, model.start(nodes=4, system=SPAN)) == [4, 5, 6, 7]


def test_what_no_provider_can_hold_is_refused_with_the_cure(sites):
    with pytest.raises(RefusedError, match=r"within one provider.*--span lets it be split"):
        sites().submit(nodes=5)


def test_a_range_takes_the_most_that_its_rule_allows(sites):
    model = sites()
    occupy(model, 0, 1, 4)
    job = model.start(nodes="2-8")
    assert ranks(model, job) == [5, 6, 7]
    model.finish(job)
    assert ranks(model, model.start(nodes="2-8", system=SPAN)) == [2, 3, 5, 6, 7]


def test_the_provider_is_a_level_like_any_other(sites):
    model = sites()
    assert ranks(model, model.start(shape="provider=2/slot=2/node")) == [0, 1, 4, 5]
    assert ranks(model, model.start(nodes=2, system={"placement": {"spread": "provider"}})) == [
        2,
        6,
    ]


def test_one_provider_s_allocations_and_nodes_joined_by_hand_go_together(sites):
    model = sites(["17", "18", "", ""])
    assert ranks(model, model.start(nodes=4)) == [0, 1, 2, 3]
    model = sites(["a/1", "b/1", "b/2", ""])
    assert ranks(model, model.start(nodes=3)) == [1, 2, 3]


def test_an_ensemble_spreads_over_both(sites):
    model = sites()
    jobs = model.submit_many(4, nodes=2, system={"dag": "study"})
    model.settle()
    assert [ranks(model, job) for job in jobs] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_malleable_job_grows_within_its_provider(sites):
    model = sites()
    holders = occupy(model, 0, 4, 5)
    job = model.start(nodes="1-8", system=MALLEABLE)
    free_up(model, holders)
    assert ranks(model, job) == [0, 1, 2, 3]


def test_a_job_with_requeue_is_joined_and_its_place_is_kept_meanwhile(sites):
    model = sites()
    holders = occupy(model, 0, 1, 4, 5)
    job = model.start(nodes=4, system=SPAN | {"requeue": True})
    model.lingering = True
    free_up(model, holders[2:])
    (abort,) = model.events(job, "abort")
    assert abort.context["note"] == "it was split over a and b, and one provider can now hold it"
    other = model.start(nodes=1)
    assert other not in model.running()
    for rank in (2, 3, 6, 7):
        model.agents[rank].exit(job, 143)
    model.settle()
    assert (ranks(model, job), ranks(model, other)) == ([4, 5, 6, 7], [2])
    free_up(model, holders[:2])
    assert len(model.events(job, "abort")) == 1


@pytest.mark.parametrize("trouble", ["cancel", "restart", "lose"])
def test_what_is_kept_for_a_join_comes_back(sites, trouble):
    model = sites()
    holders = occupy(model, 0, 1, 4, 5)
    job = model.start(nodes=4, system=SPAN | {"requeue": True})
    model.lingering = True
    free_up(model, holders[2:])
    {"cancel": lambda: model.cancel(job), "restart": model.restart, "lose": lambda: model.lose(4)}[
        trouble
    ]()
    model.connect_all()
    model.drain()
    assert not model.core.jobs and model.core.scheduler.nodes_idle() == 0xFF


def test_a_range_is_joined_though_it_could_be_larger_if_split(sites):
    model = sites()
    holders = occupy(model, 0, 1, 4, 5)
    job = model.start(nodes="2-8", system=SPAN | {"requeue": True})
    free_up(model, holders[2:])
    assert (ranks(model, job), model.job(job).attempt.number) == ([4, 5, 6, 7], 2)


def test_any_other_job_stays_split(sites):
    model = sites()
    holders = occupy(model, 0, 1, 4, 5)
    job = model.start(nodes=4, system=SPAN)
    free_up(model, holders)
    assert ranks(model, job) == [2, 3, 6, 7]


def test_no_join_while_a_more_urgent_job_waits(sites):
    model = sites(policy="easy")
    holders = occupy(model, 0, 1, 4, 5)
    job = model.start(nodes=4, system=SPAN | {"requeue": True})
    model.start(nodes=4, urgency=30)
    free_up(model, holders[2:])
    assert ranks(model, job) == [2, 3, 6, 7]


def test_a_malleable_job_moves_to_its_minimum_without_a_restart(sites):
    model = sites()
    holders = occupy(model, 2, 3, 4, 5)
    job = model.start(nodes="2-4", system=SPAN | MALLEABLE)
    assert ranks(model, job) == [0, 1, 6, 7]
    free_up(model, holders[:2])
    free_up(model, [])
    assert (ranks(model, job), model.job(job).attempt.number) == ([0, 1, 2, 3], 1)


@pytest.mark.parametrize("mode", ["tasks", "restart"])
def test_a_malleable_job_whose_minimum_must_move_starts_again(sites, mode):
    model = sites()
    holders = occupy(model, 2, 3, 4, 5)
    job = model.start(
        nodes="2-4", system=SPAN | {"elastic": {"on-resize": mode, "malleable": True}}
    )
    free_up(model, holders[2:])
    assert (ranks(model, job), model.job(job).attempt.number) == ([4, 5, 6, 7], 2)
