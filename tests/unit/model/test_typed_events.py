from itertools import permutations

import pytest

from headrace.model.job import events, exec_events
from headrace.model.job.eventlog import Event
from headrace.model.job.fold import JobFold
from headrace.model.job.shard import Phase, ShardPlan
from headrace.model.resources.rset import ResourceSet, whole_node

TWO_NODES = ResourceSet((whole_node(0, "a", 2), whole_node(1, "b", 4, 1)), starttime=10.0)
R = TWO_NODES.to_dict()


@pytest.mark.parametrize(
    ("event", "name", "context"),
    [
        (events.Validate(), "validate", None),
        (events.Memo({}), "memo", {}),
        (
            events.Submit(7, 16, 0, {"dag": 3}),
            "submit",
            {"userid": 7, "urgency": 16, "flags": 0, "version": 1, "dag": 3},
        ),
        (events.Alloc(resources=TWO_NODES), "alloc", {"R": R}),
        (
            events.Realloc(
                attempt=2, resources=TWO_NODES, minimum=[[0, 2, 0, 0]], plan=ShardPlan(True, 1, 1)
            ),
            "realloc",
            {
                "attempt": 2,
                "R": R,
                "core": [[0, 2, 0, 0]],
                "cells": {"by_slot": True, "cores": 1, "tasks": 1},
            },
        ),
        (
            events.ExceptionRaised("cancel", 0, "", userid=0),
            "exception",
            {"type": "cancel", "severity": 0, "note": "", "userid": 0},
        ),
        (
            events.Release(ranks="", shard=0, final=False),
            "release",
            {"ranks": "", "cell": 0, "final": False},
        ),
        (exec_events.EpilogDone(1, 0, 1, status=0), "epilog.done", {"rank": 1, "status": 0}),
        (exec_events.EpilogLost(1, -2, 3), "epilog.lost", {"rank": 1, "cell": -2, "attempt": 3}),
    ],
)
def test_an_event_is_stored_under_its_released_keys_in_their_order(event, name, context):
    event.timestamp = 1.0
    assert event.to_entry().to_json() == Event(1.0, name, context).to_json()
    assert type(event).read(1.0, context or {}) == event


def running_job():
    job = JobFold()
    job.apply(Event(10.0, "alloc", {"R": R}))
    return job


def test_a_shard_ends_in_the_same_phase_in_whatever_order_its_events_are_folded():
    usage = {"status": 0, "max_rss": 1, "cpu_time": 1.0}
    steps = [
        (JobFold.apply_exec, Event(11.0, "shell.init", {"rank": 1})),
        (JobFold.apply_exec, Event(12.0, "shell.done", {"rank": 1, **usage})),
        (JobFold.apply_exec, Event(12.0, "epilog.start", {"rank": 1})),
        (JobFold.apply, Event(13.0, "release", {"ranks": "1", "final": False})),
    ]
    for order in permutations(steps):
        job = running_job()
        for apply, event in order:
            apply(job, event)
        attempt = job.attempt
        assert [shard.phase for shard in attempt.shards.values()] == [
            Phase.STARTING,
            Phase.RELEASED,
        ]
        assert (attempt.held_count, attempt.live_count, attempt.started_count) == (1, 1, 1)


def test_a_shard_is_charged_from_its_grant_until_its_release():
    job = running_job()
    job.apply(Event(13.0, "release", {"ranks": "1", "final": False}))
    usage = job.attempt.usage
    assert usage.seconds_by(20.0) == (4 * 3 + 2 * 10, 3, 3 + 10)
    assert usage.seconds == (4 * 3, 3, 3)
