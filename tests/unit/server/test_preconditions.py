"""Which requests wait for prefetched jobs to come back."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from headrace.protocol import requests
from headrace.server.rpc.preconditions import prepare

from support.streams import stream_until_prefetched

ALL = 1000


def submit(urgency):
    return requests.Submit(urgency=urgency)


@pytest.mark.parametrize(
    ("make_request", "recalled"),
    [
        (lambda prefetched, running: requests.Kill(id=prefetched), 1),
        (lambda prefetched, running: requests.CancelJobs(ids=[prefetched, running], note=""), 1),
        (lambda prefetched, running: requests.SetUrgency(id=prefetched, urgency=0), 1),
        (lambda prefetched, running: requests.SetUrgency(id=prefetched, urgency=2), ALL),
        (lambda prefetched, running: requests.Kill(id=running), 0),
        (lambda prefetched, running: requests.Update(id=running, updates={}), ALL),
        (lambda prefetched, running: requests.Memo(id=prefetched), 0),
        (lambda prefetched, running: requests.CancelAll(), ALL),
        (lambda prefetched, running: requests.Stats(), 0),
        (lambda prefetched, running: submit(urgency=2), ALL),
        (lambda prefetched, running: submit(urgency=1), 0),
    ],
)
def test_a_request_waits_only_for_jobs_that_it_would_change_or_overtake(
    make_model,
    make_request,
    recalled,
):
    model = make_model()
    prefetched = stream_until_prefetched(model)
    request = make_request(prefetched[-1], model.running()[0])
    waits = 0
    engine = SimpleNamespace(core=model.face, reserve=Mock())
    for _ in prepare(engine, SimpleNamespace(is_owner=True), request):
        waits += 1
        model.settle()
        assert waits == 1, "the jobs did not come back"
    assert waits == bool(recalled)
    assert list(model.face.prefetched) == prefetched[: -recalled or None]
