"""Whichever index a listing takes, it gives what a plain reading of the constraint gives."""

import fnmatch
import operator
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import fastjson, hostlist, idset
from headrace.model.constraint import TIME_OPERATORS, parse_constraint
from headrace.model.job.info import info_from_row
from headrace.model.job.states import PENDING, parse_statuses
from headrace.store import listing

from support.model import START, Model

NAMES = ["sim", "post", *(f"sim-{n}" for n in range(24))]
COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    model, draw = Model(tmp_path_factory.mktemp("history"), nodes=3, cores=2), random.Random(1)
    for _ in range(90):
        model.tick(draw.choice([0, 1]))
        job = model.start(
            command=[draw.choice(NAMES)],
            userid=draw.choice([1, 2, 3]),
            urgency=draw.choice([16, 16, 16, 20, 0]),
            ntasks=draw.choice([1, 1, 3]),
            system=draw.choice([{}, {"queue": "a"}, {"queue": "b"}]),
        )
        if draw.random() < 0.1:
            model.cancel(job)
        elif draw.random() < 0.8 and model.running():
            model.finish(draw.choice(model.running()), draw.choice([0, 0, 1]))
    model.settle()
    rows = listing.rows_by_id(model.database.connection, list(model.committed)).values()
    yield model, sorted((info_from_row(fastjson.loads(row)) for row in rows), key=order)
    model.close()


def order(job):
    if job.state in PENDING:
        return 0, -job.priority, job.id
    return (1, -job.t_run, job.id) if job.running else (2, -job.t_inactive, job.id)


def matches(job, constraint):
    ((key, values),) = constraint.items()
    if key in TIME_OPERATORS:
        sign = next(sign for sign in COMPARISONS if values[0].startswith(sign))
        time = getattr(job, key)
        return time is not None and COMPARISONS[sign](time, float(values[0][len(sign) :]))
    return {
        "and": lambda: all(matches(job, child) for child in values),
        "or": lambda: not values or any(matches(job, child) for child in values),
        "not": lambda: not all(matches(job, child) for child in values),
        "userid": lambda: job.userid in values,
        "name": lambda: job.name in values,
        "queue": lambda: job.queue in values,
        "glob": lambda: any(fnmatch.fnmatchcase(job.name, glob) for glob in values),
        "states": lambda: job.status in parse_statuses(values),
        "results": lambda: job.status in parse_statuses(values),
        "hostlist": lambda: overlap(hostlist.parse, job.nodelist, values),
        "ranks": lambda: overlap(idset.parse, job.ranks, values),
        "since": lambda: job.t_inactive is None or job.t_inactive > values[0],
    }[key]()


def overlap(parse, own, wanted):
    return bool({item for text in wanted for item in parse(text)} & set(parse(own or "")))


def term(key, choices, most=3):
    return st.lists(st.sampled_from(choices), max_size=most).map(lambda values: {key: values})


times = st.integers(-2, 50).map(START.__add__)
leaves = st.one_of(
    term("userid", [1, 2, 9]),
    term("name", [*NAMES, "absent"], most=24),
    term("queue", ["a", "b", "absent"]),
    term("glob", ["sim*", "sim-1*", "sim-?", "*t", "p[!a]st", "absent*", "sim"], most=2),
    term("states", ["pending", "run", "inactive", "active", "sched"]),
    term("results", ["failed", "completed", "canceled"]),
    term("hostlist", ["node0", "node[1-2]", "absent"]),
    term("ranks", ["0", "1-2", "7"]),
    times.map(lambda time: {"since": [time]}),
    st.builds(
        lambda key, sign, time: {key: [f"{sign}{time}"]},
        st.sampled_from(TIME_OPERATORS),
        st.sampled_from(list(COMPARISONS)),
        times,
    ),
)
constraints = st.recursive(
    leaves,
    lambda inner: st.builds(
        lambda key, children: {key: children},
        st.sampled_from(["and", "and", "or", "not"]),
        st.lists(inner, max_size=3),
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(constraints, st.sampled_from([3, 1000]), st.sampled_from([5, 500]))
def test_a_listing_has_just_the_matching_jobs_in_order(history, constraint, page_size, sorted_rows):
    model, jobs = history
    running = {job.id: job.attempt.resources.nodes for job in model.core.running_jobs()}
    listed, cursor = [], None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listing, "_MOST_SORTED", sorted_rows)
        while not listed or cursor:
            rows, cursor, _ = listing.list_jobs(
                model.database.connection, parse_constraint(constraint), page_size, cursor, running
            )
            listed.append([fastjson.loads(row)[0] for row in rows])
    expected = [job.id for job in jobs if matches(job, constraint)]
    assert [job_id for page in listed for job_id in page] == expected


def test_states_and_results_may_be_bit_masks():
    assert parse_constraint({"states": [8 | 16]}).values in (["SCHED", "RUN"], ["RUN", "SCHED"])
    assert parse_constraint({"results": [2]}).values == ["FAILED"]


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ([], "must be a mapping"),
        ({"colour": ["red"]}, "'colour' is not a constraint's operator; known: and, or"),
        ({"name": "sim"}, "name takes a list"),
        ({"userid": ["root"]}, "not a user's number"),
        ({"results": ["run"]}, "not a result"),
        ({"t_run": ["100"]}, "not a comparison"),
        ({"t_run": [">1", "<2"]}, "exactly one value"),
        ({"ranks": ["3-1"]}, "not an idset"),
        ({"or": [{"name": ["a"]}] * 300}, "may have 200 terms"),
    ],
)
def test_a_malformed_constraint_is_refused_with_its_cause(constraint, cause):
    with pytest.raises(FormatError, match=cause):
        parse_constraint(constraint)
