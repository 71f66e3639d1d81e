"""Levels above the node: `--same`, `--spread`, shapes with racks, and what a job gets unasked."""

import pytest

from headrace.config.settings import parse_config
from headrace.core.queue.reasons import Reasons
from headrace.errors import FormatError, RefusedError

SAME, SPREAD = {"placement": {"same": ["rack"]}}, {"placement": {"spread": "rack"}}


def consecutive(prefix, count, size):
    return {f"{prefix}{n}": f"node[{n * size}-{n * size + size - 1}]" for n in range(count)}


@pytest.fixture
def racks(make_model):
    def make(count=3, size=4, rows=0, **options):
        groups = {"rack": consecutive("r", count, size)}
        if rows:
            groups["row"] = consecutive("w", rows, count * size // rows)
        resources = {"groups": groups, **options.pop("resources", {})}
        return make_model(nodes=count * size, resources=resources, **options)

    return make


def ranks(model, job):
    return sorted(model.job(job).attempt.on_rank)


def occupy(model, *held, seconds=0):
    """A job on each of these nodes."""
    return [
        model.start(nodes=1, system={"constraints": {"ranks": [str(rank)]}, "duration": seconds})
        for rank in held
    ]


def reason(model, job):
    return Reasons(model.core, model.now).of(model.core.jobs[job])


def test_the_placements_of_flux_sched(racks):
    model = racks(4, 18)
    shapes = "rack=3/slot=2/node", "rack=2/slot=3/node", "rack=1/slot=6/node"
    assert [ranks(model, model.start(shape=shape)) for shape in shapes] == [
        [0, 1, 18, 19, 36, 37],
        [2, 3, 4, 20, 21, 22],
        [5, 6, 7, 8, 9, 10],
    ]


def test_a_job_waits_for_one_rack_and_says_which_is_fullest(racks):
    model = racks()
    holders = occupy(model, 0, 1, 4, 8, 9)
    job = model.start(nodes=4, system=SAME)
    assert reason(model, job)[:2] == (
        "groups",
        "waits for 4 whole nodes in one rack (the fullest fit is rack r1 with 3 of the 4 nodes)",
    )
    model.restart()
    model.connect_all()
    model.finish(holders[2])
    assert ranks(model, job) == [4, 5, 6, 7]


def test_slots_keep_to_a_rack_and_a_range_takes_the_fullest(racks):
    model = racks(cores=2)
    occupy(model, 0, 1, 2, 4, 8, 9)
    assert ranks(model, model.start(ntasks="2-12", system=SAME)) == [5, 6, 7]
    assert ranks(model, model.start(ntasks=3, system=SAME)) == [10, 11]


def test_levels_nest_to_any_depth(racks):
    model = racks(6, 2, rows=2)
    occupy(model, 0)
    assert ranks(model, model.start(shape="row=2/rack=2/slot/node")) == [1, 2, 6, 8]
    model.drain()
    occupy(model, 0, 2)
    in_a_row = {"placement": {"same": ["row"]}}
    assert ranks(model, model.start(shape="rack=2/slot=2/node", system=in_a_row)) == [6, 7, 8, 9]


def test_each_rack_gets_its_share_of_slots_and_pools(racks):
    model = racks(cores=4, resources={"pools": {"token": 4}})
    job = model.start(shape="rack=2/[slot=5/core;token=2]")
    assert {rank: len(cores) for rank, cores in model.cores_by_rank(job).items()} == {
        0: 4,
        1: 1,
        4: 4,
        5: 1,
    }
    assert model.core.scheduler.free_units("token") == 0


def test_all_nodes_of_a_job_get_as_many_slots_in_whichever_rack(racks):
    model = racks(2, 1, cores=4)
    model.start(ntasks=1)
    job = model.start(shape="rack=2/node/slot=2-4/core")
    assert [len(cores) for cores in model.cores_by_rank(job).values()] == [3, 3]


def test_several_parts_share_a_rack(racks):
    model = racks()
    occupy(model, 0, 1)
    job = model.start(shape="rack/[node/slot{a}/core;node=2/slot{task}/core]")
    assert ranks(model, job) == [4, 5, 6]


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ({"nodes": 2}, {3: 2, 4: 2}),
        ({"nodes": 6}, {3: 2, 4: 2, 5: 2, 6: 2, 8: 2, 9: 2}),
        ({"ntasks": 3}, {3: 1, 4: 1, 8: 1}),
    ],
)
def test_spread_deals_evenly_to_the_racks_that_have_room(racks, size, expected):
    model = racks(cores=2)
    occupy(model, 0, 1, 2)
    job = model.start(system=SPREAD, **size)
    assert {rank: len(cores) for rank, cores in model.cores_by_rank(job).items()} == expected


def test_without_a_rule_a_job_takes_as_few_groups_as_it_can(racks):
    model = racks(4, rows=2)
    occupy(model, 0, 1, 2, 4, 5, 8)
    job = model.start(nodes=3)
    assert ranks(model, job) == [9, 10, 11]
    model.finish(job)
    job = model.start(nodes=6)
    assert ranks(model, job) == [9, 10, 11, 12, 13, 14]
    model.finish(job)
    assert ranks(model, model.start(nodes=9)) == [6, 7, 9, 10, 11, 12, 13, 14, 15]


def test_a_node_in_no_rack_serves_only_jobs_that_ask_for_none(make_model):
    model = make_model(nodes=3, resources={"groups": {"rack": {"r": "1"}}})
    assert ranks(model, model.start(system=SAME)) == [1]
    assert ranks(model, model.start(nodes=2)) == [0, 2]


@pytest.mark.parametrize("policy", ["easy", "conservative"])
def test_a_reservation_lies_in_one_rack_and_backfill_leaves_it_alone(racks, policy):
    model = racks(2, policy=policy)
    occupy(model, 0, seconds=1000)
    (soon,) = occupy(model, 4, seconds=100)
    wide = model.start(nodes=4, system=SAME | {"duration": 50})
    assert reason(model, wide).estimate == model.now + 100
    long, longer = (model.start(nodes=n, system={"duration": 500}) for n in (3, 1))
    short = model.start(nodes=2, system={"duration": 60})
    assert (ranks(model, long), ranks(model, short)) == ([1, 2, 3], [5, 6])
    assert longer not in model.running()
    model.finish(short)
    model.tick(100)
    model.finish(soon)
    assert ranks(model, wide) == [4, 5, 6, 7]


def test_preemption_frees_a_whole_rack(racks):
    model = racks(2, 2)
    occupy(model, 0)
    jobs = [model.start(nodes=1, system={"preemptible-after": 0}) for _ in range(3)]
    urgent = model.start(nodes=2, system=SAME, urgency=30)
    assert model.running()[1:] == [jobs[0], urgent]


def test_growth_keeps_the_rule(racks):
    model = racks()
    holder, *_ = occupy(model, 7, 0, 1, 2)
    job = model.start(nodes=2, system=SAME | {"elastic": {"on-resize": "notify"}})
    with pytest.raises(RefusedError, match="one rack"):
        model.core.resizing.grow(model.core.jobs[job], 3, "user")
    model.core.resizing.grow(model.core.jobs[job], 2, "user")
    model.settle()
    assert ranks(model, job) == [4, 5]
    model.finish(holder)
    assert ranks(model, job) == [4, 5, 6, 7]


def test_a_malleable_job_starts_in_the_emptiest_rack_and_stays_there(racks):
    model = racks()
    holder, *_ = occupy(model, 8, 0, 1, 4, 5)
    elastic = {"elastic": {"on-resize": "tasks", "malleable": True}}
    job = model.start(nodes="1-8", system=SAME | elastic)
    assert ranks(model, job) == [9, 10, 11]
    model.tick(10)
    model.finish(holder)
    model.tick(1)
    model.settle()
    assert ranks(model, job) == [8, 9, 10, 11]


def test_a_malleable_job_grows_evenly_in_its_racks(racks):
    model = racks()
    elastic = {"elastic": {"on-resize": "tasks", "malleable": True}}
    assert ranks(model, model.start(shape="rack=2/slot=1-3/node", system=elastic)) == [
        *(0, 1, 2),
        *(4, 5, 6),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"nodes": 5, "system": SAME},
            "in one rack, and the fullest fit is rack r0 with 4 of the 5",
        ),
        ({"shape": "rack=4/slot/node"}, "in 4 racks, and only 3 have room"),
        ({"shape": "rack=2/slot=5/node"}, "r0 with 4 and r1 with 4 of the 5 nodes that each must"),
        ({"shape": "pod/slot/node"}, "no 'pod' that holds nodes, only rack, provider"),
        ({"system": {"placement": {"spread": "rak"}}}, "no 'rak' that holds nodes"),
        ({"shape": "rack=1-2/slot/node"}, "a rack takes a number, not a range"),
        ({"shape": "slot/rack/node"}, "goes outermost"),
        ({"shape": "rack{x}/slot/node"}, "cannot be exclusive"),
        ({"shape": "[rack/slot{task}/node;slot{b}/core]"}, "with none beside it"),
        ({"shape": "rack=2/slot/node", "system": SAME}, "contradicts"),
        ({"system": {"placement": {"same": ["rack"], "spread": "rack"}}}, "contradicts"),
        ({"system": {"placement": {"same": "rack"}}}, "must be a list"),
    ],
)
def test_what_no_group_can_hold_is_refused(racks, options, message):
    with pytest.raises((RefusedError, FormatError), match=message):
        racks().submit(**options)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('rack = { a = "n[0-3]", b = "n[3-5]" }', "n3 is in both a and b"),
        ('node = { a = "n0" }', "that name is taken"),
        ('"Big Rack" = { a = "n0" }', "a level's name"),
        ('rack = { a = "n[0-" }', r"n\[0-"),
    ],
)
def test_a_wrong_table_is_refused(table, message):
    with pytest.raises(FormatError, match=message):
        parse_config(f"[resources.groups]\n{table}")


def test_a_provider_s_topology_comes_late_and_outlasts_a_restart(make_model):
    model, same = make_model(nodes=0), {"placement": {"same": ["switch"]}}
    model.face.nodes.expect(grows=True, outlasts_nodes=True)
    model.face.nodes.set_topology("", None)
    for rank in range(4):
        model.new_agent(rank, group="17")
    job = model.start(nodes=2, system=same)
    assert not model.running()
    model.face.nodes.set_topology("", {"switch": {"s0": "node0", "s1": "node[1-3]"}})
    model.settle()
    assert ranks(model, job) == [1, 2]
    assert dict(model.agents[1].running[job].location) == {"provider": "default", "switch": "s1"}
    model.finish(job)
    model.restart()
    model.face.nodes.set_topology("", {})
    model.connect_all()
    assert ranks(model, model.start(nodes=3, system=same)) == [1, 2, 3]
