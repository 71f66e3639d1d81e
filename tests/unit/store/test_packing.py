"""What is stored compactly reads back as it would have from the long form."""

from dataclasses import MISSING, fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.formats import fastjson
from headrace.model.job import events, exec_events
from headrace.model.job.eventlog import Event
from headrace.model.job.shard import ShardPlan
from headrace.model.resources.rset import NodeShare, ResourceSet, SlotShare, describe
from headrace.store.events import decode_events
from headrace.store.packing import _SHORT_FORMS, pack

TIMES = st.sampled_from([1.0, 1_700_000_000.25, 1_700_000_000.250001])
TEXT = st.sampled_from(["all", "", "0", "caf\udce9", "é"])
NUMBER = st.sampled_from([0, 1, 2, 256, -1, 2**40])
IDS = st.sampled_from([(), (0,), (0, 1, 5)])
SHARES = st.builds(
    NodeShare, st.just(3), st.just("node3"), IDS.filter(bool), IDS, st.sampled_from([0, 2**34])
)
NODES = SHARES.map(lambda share: (share,)) | SHARES.map(lambda s: (s, s._replace(rank=4)))
UNUSUAL_RESOURCES = {
    "nslots": 2,
    "starttime": 7.0,
    "expiration": 1_800_000_000.5,
    "properties": {"fast": "3"},
    "scheduling": {"own": 1},
    "pools": (("licence", 2),),
    "slots": (SlotShare("task", 3, 1, (0,), ()),),
}
BY_FIELD = {
    **dict.fromkeys(("ranks", "type", "note"), TEXT),
    **dict.fromkeys(("bindings", "cause", "annotations"), st.just({"key": [1]})),
    **dict.fromkeys(("final", "without_mpi", "interrupted"), st.booleans()),
    **dict.fromkeys(("began", "cpu_time", "epilog_seconds"), st.floats(0, 1e9)),
    "minimum": st.just([[3, 1, 0, 0]]),
    "plan": st.just(ShardPlan(True, 1, 1)),
    "resources": NODES.map(ResourceSet),
}


def few_of(draw, names):
    return draw(st.lists(st.sampled_from(sorted(names)), max_size=2)) if names else []


@st.composite
def nearly_ordinary(draw, kind):
    """An ordinary event, with up to two of its other fields set."""
    own = fields(kind) if kind._fields else ()
    names = [field.name for field in own if field.default is MISSING]
    names += few_of(draw, [field.name for field in own if field.default is not MISSING])
    values, timestamp = {}, draw(TIMES)
    if issubclass(kind, events.Alloc):
        unusual = {name: UNUSUAL_RESOURCES[name] for name in few_of(draw, UNUSUAL_RESOURCES)}
        values["resources"] = ResourceSet(nodes := draw(NODES), 1, timestamp)._replace(**unusual)
        values["annotations"] = {"sched": {"resource_summary": describe(nodes).summary}}
    event = kind(**values | {name: draw(BY_FIELD.get(name, NUMBER)) for name in names})
    event.timestamp = timestamp
    return event


def assert_reads_back(run):
    long_form = fastjson.dumps([(event.timestamp, event.name, event.context) for event in run])
    read = decode_events(1, len(run), pack(run), None)
    assert fastjson.dumps([tuple(event) for event in read]) == long_form
    assert decode_events(1, len(run), long_form, None) == read


KINDS = [kind for kind, _, _ in _SHORT_FORMS]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind._fields], ids=lambda k: k.name)
@given(data=st.data())
def test_a_short_form_drops_no_field(kind, data):
    assert_reads_back([data.draw(nearly_ordinary(kind))])


@given(
    st.lists(
        st.one_of(
            *map(nearly_ordinary, [*KINDS, events.Realloc, exec_events.TasksLost]),
            st.builds(Event, TIMES, st.just("other"), st.sampled_from([None, {}, {"a": 1.5}])),
        ),
        min_size=1,
    )
)
def test_any_run_of_events_reads_back(run):
    assert_reads_back(run)


def test_the_codes_stay_as_they_are_stored():
    assert " ".join(kind.name for kind in KINDS).startswith(
        "submit validate depend priority alloc start finish release free clean exception "
        "init starting shell.init shell.start shell.done complete done"
    )
