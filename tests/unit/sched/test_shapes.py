"""Sockets, memory, pools, constraints and several slots, from the jobspec to the launch."""

import pytest

from headrace import Jobspec
from headrace.core.queue.reasons import describe_needs
from headrace.core.template import read_template
from headrace.errors import FormatError, RefusedError
from headrace.formats.shape_text import parse_shape_text
from headrace.model.resources.requirement import node_test, parse_query, requirement_of

from support.model import jobspec
from support.reference import DATA, needs_data

GIB = 2**30


@pytest.fixture
def model(make_model):
    resources = {"pools": {"matlab": 2}, "properties": {"ssd": "node[1-2]", "big": "2"}}
    return make_model(nodes=3, cores=4, gpus=1, memory=8 * GIB, sockets=(2, 2), resources=resources)


def requiring(query):
    return {"system": {"constraints": parse_query(query)}}


def test_memory_spreads_slots_that_the_cores_would_hold_together(model):
    job = model.start(ntasks=3, mem="3G")
    assert [(n.rank, n.memory) for n in model.job(job).attempt.resources.nodes] == [
        (0, 6 * GIB),
        (1, 3 * GIB),
    ]


def test_a_pool_goes_back_with_the_last_node_and_through_a_restart(model):
    first = model.start(nodes=2, resources={"matlab": 2})
    second = model.start(resources={"matlab": 1})
    model.agents[0].exit(first)
    model.settle()
    model.restart()
    model.connect_all()
    model.settle()
    assert model.running() == [first]
    model.finish(first)
    assert model.running() == [second]


def test_cores_of_one_socket_stay_together(model):
    model.start()
    assert model.cores_by_rank(model.start(shape="slot/socket/core=2")) == {0: (2, 3)}
    assert model.cores_by_rank(model.start(shape="slot/socket=2/core")) == {1: (0, 2)}
    assert model.cores_by_rank(model.start(shape="slot/socket/core=2")) == {2: (0, 1)}


def test_slots_within_sockets_each_get_a_task(model):
    launch = model.agents[0].running.get(model.start(shape="node/socket=2/slot/core"))
    assert (launch.cores, launch.total_tasks) == ((0, 2), 2)


@pytest.mark.parametrize(
    ("query", "rank"),
    [("ssd", 1), ("ssd big", 2), ("ssd and not big", 1), ("^ssd", 0), ("-rank:0-1", 2)],
)
def test_a_job_runs_only_where_its_constraint_holds(model, query, rank):
    resources = model.job(model.start(**requiring(query))).attempt.resources
    assert [node.rank for node in resources.nodes] == [rank]
    assert ("ssd" in (resources.properties or {})) == (rank > 0)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"mem": "9G"}, "needs 9G of memory on one node, and no node has more than 8G"),
        ({"ntasks": 7, "mem": "4G"}, "needs 28G of memory, and the instance has 24G"),
        ({"resources": {"matlab": 3}}, "needs 3 of matlab, and the instance has 2"),
        ({"resources": {"ansys": 1}}, "has no 'ansys'; it has .*matlab"),
        ({"shape": "slot/socket/core=3"}, "needs 1 socket of 3 cores"),
        ({"shape": "slot/socket=3/core"}, "needs 3 sockets .* no node has more than 2"),
        ({"shape": "rack/slot/core"}, "has no 'rack'"),
        ({"shape": "[node=2/slot{task}/core;node=2/slot{b}/core]"}, "parts do not fit"),
        (requiring("ssd and nvme"), "requires ssd,nvme, which no node has"),
        ({"nodes": 2, **requiring("big")}, "needs 2 nodes, and the instance has 1, .*with big"),
    ],
)
def test_what_can_never_fit_is_refused_saying_what_is_missing(model, options, reason):
    with pytest.raises(RefusedError, match=f"never fit.*{reason}"):
        model.submit(**options)


def test_a_range_stops_at_the_queues_limit(make_model):
    limits = {"limits": {"job-size": {"max": {"ncores": 6}}}}
    model = make_model(cores=16, queues={"only": {"policy": limits}})
    assert len(model.cores_by_rank(model.start(ntasks="1+", cores_per_task=2))[0]) == 6


@pytest.mark.parametrize(
    ("value", "ranks"), [("", [(0, 2, 4), (1, 3, 5)]), ("2", [(0, 1, 4), (2, 3, 5)])]
)
def test_a_cyclic_map_deals_ranks_out_in_turn(model, value, ranks):
    options = {"options": {"taskmap": {"scheme": "cyclic", "value": value}}}
    job = model.start(nodes=2, ntasks=6, system={"shell": options})
    assert [model.agents[rank].running[job].groups[0].ranks for rank in (0, 1)] == ranks


@pytest.mark.parametrize(
    ("text", "resources"),
    [
        (
            "slot/node",
            [{"type": "slot", "count": 1, "label": "task", "with": [{"type": "node", "count": 1}]}],
        ),
        (
            "core=[2-8:2:*]{-x,unit:'a'}",
            [{"type": "core", "count": "2-8:2:*", "exclusive": False, "unit": "'a'"}],
        ),
        (
            '[a=4,9{x};"b c"=3]',
            [{"type": "a", "count": "4,9", "exclusive": True}, {"type": "b c", "count": 3}],
        ),
    ],
)
def test_a_shape_expands_as_rfc_46_says(text, resources):
    assert parse_shape_text(text) == resources


@pytest.mark.parametrize(
    "text",
    ["", "slot=0/core", "slot/", "[slot/core", "slot{a/core", "[slot/core;slot/gpu]", "a/" * 99],
)
def test_a_malformed_shape_is_refused(text):
    with pytest.raises(FormatError, match="the shape"):
        parse_shape_text(text)


@pytest.mark.parametrize(
    "query", ["", "(a", "a|", "-(a|b)", "a)", "x:y", "'a", "host:[1", "(" * 99]
)
def test_a_malformed_query_is_refused(query):
    with pytest.raises(FormatError, match="--requires"):
        parse_query(query)


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [({}, True), ({"or": []}, True), ({"not": []}, False), (parse_query("b|a&c"), False)],
)
def test_the_corners_of_rfc_31(constraint, holds):
    assert node_test(requirement_of(constraint))(0, "node0", {"a"}) == holds


def test_memory_without_a_unit_is_refused():
    with pytest.raises(RefusedError, match=r"resources\[0\].with\[0\]: memory needs a unit"):
        read_template(jobspec(shape="slot/memory=4"))


@needs_data
def test_the_use_cases_of_rfc_14_are_read_unless_groups_lie_side_by_side():
    refused = set()
    for path in DATA.glob("jobspec/valid*/*.yaml"):
        try:
            assert read_template(Jobspec.from_file(path).to_dict()).shape.least.cores
        except RefusedError:
            refused.add(path.stem.removeprefix("use_case_"))
    assert refused == {"1.5"}


@pytest.mark.parametrize(
    ("name", "flag"),
    [("node", "-N"), ("slot", "-n"), ("core", "-c"), ("gpu", "-g"), ("memory", "--mem"),
     ("socket", "--resources-shape")],
)  # fmt: skip
def test_a_built_in_resource_is_no_pool(name, flag):
    with pytest.raises(FormatError, match=f"--resource {name}: that is no pool; use {flag}$"):
        jobspec(resources={name: 2})


@pytest.mark.parametrize(
    ("size", "text"),
    [
        ({"nodes": 4}, "4 whole nodes"),
        ({"nodes": 2, "gpus_per_node": 1}, "2 GPUs on 2 whole nodes"),
        ({"nodes": 2, "cores_per_task": 3}, "at least 6 cores on 2 whole nodes"),
        ({"nodes": 2, "ntasks": 2}, "2 cores on 2 nodes"),
    ],
)
def test_whole_nodes_are_not_described_by_their_least_cores(size, text):
    assert describe_needs(read_template(jobspec(**size)).shape) == text
