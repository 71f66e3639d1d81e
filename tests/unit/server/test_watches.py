"""What watches hold of the manager's memory, and that they give it back."""

import json
from functools import partial
from types import SimpleNamespace

import pytest

from headrace.errors import RefusedError
from headrace.server.rpc.quotas import Quota
from headrace.server.rpc.watches import Watches
from headrace.store.listing import rows_by_id

from support.streams import stream_until_prefetched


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
    watches.notify(model.step(), (), partial(rows_by_id, model.database.connection))
    with pytest.raises(RefusedError, match="limit of 10 watched jobs"):
        third.add(ids[2:4])
    settled = [(json.loads(row)[0], reached) for row, reached in first.take_settled(1000)]
    assert settled == [(ids[1], True), (ids[0], True)]
    third.add(ids[2:4])
    for client in clients:
        client.on_close[0]()
    watches.of(Client(quota), "main", "clean", False).add(range(10))


@pytest.mark.parametrize(
    ("log", "event", "reached"),
    [
        ("main", "clean", True),
        ("main", "start", True),
        ("exec", "done", True),
        ("main", "memo", False),
    ],
)
def test_jobs_that_start_and_end_in_one_step_are_seen(make_model, log, event, reached):
    model, watches = make_model(), Watches(lambda watch: None)
    ids, agent = stream_until_prefetched(model, at_least=5)[:4], model.agents[0]
    watch = watches.of(Client(Quota("watched jobs", 10, 3)), log, event, False)
    watch.add(ids)
    for _ in range(5):
        agent.exit(*agent.running)
    model.deliver(0)
    watches.notify(model.step(), (), stored_rows := partial(rows_by_id, model.database.connection))
    assert watch.take_settled(10) == [(stored_rows(ids)[job_id], reached) for job_id in ids]


def test_a_guest_has_a_share():
    watch = Watches(print).of(Client(Quota("watched jobs", 10, 3), 1001), "main", "clean", False)
    with pytest.raises(RefusedError, match="a guest's limit of 3"):
        watch.add(range(4))
    assert not watch.waiting
