"""Which requests wait for prefetched jobs to come back."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from headrace.protocol import requests
from headrace.server.rpc.preconditions import prepare

from support.streams import stream_until_in_line


def submit(urgency):
    return requests.Submit(urgency=urgency)


@pytest.mark.parametrize(
    ("make_request", "recalls"),
    [
        (lambda prefetched, running: requests.Kill(id=prefetched), True),
        (lambda prefetched, running: requests.Kill(id=running), False),
        (lambda prefetched, running: requests.Memo(id=prefetched), False),
        (lambda prefetched, running: requests.CancelAll(), True),
        (lambda prefetched, running: requests.Stats(), False),
        (lambda prefetched, running: submit(urgency=2), True),
        (lambda prefetched, running: submit(urgency=1), False),
    ],
)
def test_a_request_waits_only_for_jobs_that_it_would_change_or_overtake(
    make_model,
    make_request,
    recalls,
):
    model = make_model()
    prefetched = stream_until_in_line(model)
    request = make_request(prefetched[-1], model.running()[0])
    waits = 0
    engine = SimpleNamespace(core=model.face, reserve=Mock())
    for _ in prepare(engine, SimpleNamespace(is_owner=True), request):
        waits += 1
        model.settle()
        assert waits == 1, "the jobs did not come back"
    assert waits == recalls
    assert list(model.face.prefetched) == ([] if recalls else prefetched)
