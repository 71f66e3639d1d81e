"""What watches hold of the manager's memory, and that they give it back."""

import json
from types import SimpleNamespace

import pytest

from headrace.errors import RefusedError
from headrace.server.rpc.quotas import Quota
from headrace.server.rpc.watches import Watches


class Client:
    def __init__(self, quota, guest=None):
        self.quotas = SimpleNamespace(watched_jobs=quota)
        self.is_owner, self.userid = guest is None, guest
        self.closed, self.on_close = False, []


def test_watched_jobs_count_until_their_news_is_taken_or_the_client_goes(make_model):
    model, watches = make_model(), Watches(lambda watch: None)
    quota, ids = Quota("watched jobs", 10, 3), model.submit_many(5, urgency=0)
    clients = [Client(quota) for _ in range(3)]
    first, second, third = (watches.of(client, "main", "clean", False) for client in clients)
    for watch in (first, first, second):
        watch.add(ids)
    for job_id in ids[1::-1]:
        model.cancel(job_id)
    watches.notify(model.step(), ())
    with pytest.raises(RefusedError, match="limit of 10 watched jobs"):
        third.add(ids[2:4])
    settled = [(json.loads(row)[0], reached) for row, reached in first.take_settled(1000)]
    assert settled == [(ids[1], True), (ids[0], True)]
    third.add(ids[2:4])
    for client in clients:
        client.on_close[0]()
    watches.of(Client(quota), "main", "clean", False).add(range(10))


def test_a_guest_has_a_share():
    watch = Watches(print).of(Client(Quota("watched jobs", 10, 3), 1001), "main", "clean", False)
    with pytest.raises(RefusedError, match="a guest's limit of 3"):
        watch.add(range(4))
    assert not watch.waiting
