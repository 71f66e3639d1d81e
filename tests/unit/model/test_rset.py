import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.model.resources.rset import NodeShare, ResourceSet, SlotShare, describe

from support.strategies import assert_read_or_refused, damaged, json_values


def document(**changes):
    execution = {
        "R_lite": [{"rank": "19-22", "children": {"core": "0-47", "gpu": "0-7"}}],
        "nodelist": ["node[186-189]"],
        "nslots": 32,
        "starttime": 1676560542,
        "expiration": 1676562342,
    }
    return {"version": 1, "execution": execution | changes}


def test_the_example_of_rfc_20_is_read_and_written_back():
    resources = ResourceSet.from_dict(document())
    assert resources.nodes[-1] == (22, "node189", tuple(range(48)), tuple(range(8)), 0, ())
    assert (len(resources.nodes), resources.nslots) == (4, 32)
    assert resources.to_dict() == document()


def test_hosts_go_to_ranks_in_ascending_order():
    entries = [{"rank": rank, "children": {"core": "0"}} for rank in ("5", "1,9")]
    nodes = ResourceSet.from_dict(document(R_lite=entries, nodelist=["a,b", "c"])).nodes
    assert [(node.rank, node.host) for node in nodes] == [(1, "a"), (5, "b"), (9, "c")]


def test_alike_nodes_are_summarised_together():
    nodes = (NodeShare(0, "n0", (0, 1)), NodeShare(1, "n1", (3,), (0,)), NodeShare(2, "n2", (0, 1)))
    assert describe(nodes).summary == "rank[0,2]/core[0-1] rank1/core3,gpu0"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (document() | {"version": 2}, "version must be 1"),
        ({"version": 1}, "execution is missing"),
        (document(R_lite=[{"rank": "0", "children": {}}]), "core is missing"),
        (document(R_lite=[{"rank": "0", "children": {"core": "0"}}] * 2), "rank 0 .* twice"),
        (document(nodelist=["one"]), "1 hosts for 4 ranks"),
        (document(starttime="soon"), "wrong type"),
    ],
)
def test_a_refusal_names_the_cause(value, cause):
    with pytest.raises(FormatError, match=cause):
        ResourceSet.from_dict(value)


def units(least):
    return st.sets(st.integers(0, 3), min_size=least).map(sorted).map(tuple)


shares = st.builds(
    NodeShare,
    st.integers(0, 9),
    st.text("n01", min_size=1, max_size=3),
    units(1),
    units(0),
    st.sampled_from([0, 2**30]),
    st.lists(st.tuples(st.integers(0, 7), st.integers(1, 10_000)), max_size=3).map(tuple),
)
resource_sets = st.builds(
    ResourceSet,
    st.lists(shares, min_size=1, max_size=5, unique_by=lambda n: n.rank).map(sorted).map(tuple),
    st.none() | st.integers(1),
    st.floats(0, 2e9),
    st.floats(0, 2e9),
    st.sampled_from([None, {"bigmem": "0"}]),
    st.none() | st.fixed_dictionaries({"graph": json_values}),
    st.sampled_from([(), (("matlab", 2),)]),
    st.sampled_from([(), (SlotShare("a", 0, 1, (0, 1), ()),)]),
)


@given(resource_sets)
def test_a_resource_set_round_trips_with_its_scheduling_key(resources):
    assert ResourceSet.from_dict(json.loads(json.dumps(resources.to_dict()))) == resources


def test_a_damaged_document_is_read_or_refused():
    for value in damaged(document()):
        assert_read_or_refused(ResourceSet.from_dict, value)


@given(json_values)
def test_any_value_is_read_or_refused(value):
    assert_read_or_refused(ResourceSet.from_dict, value)
