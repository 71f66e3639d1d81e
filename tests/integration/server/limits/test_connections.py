"""How many clients there may be, and how much of their requests the manager holds."""

import json
import os
import resource
import socket

import pytest

import headrace
from headrace.protocol.agent_messages import Relayed
from headrace.protocol.frames import HEADER, frame, refusal_frame
from headrace.server.rpc.clients import Listener
from headrace.system.reactor import Reactor
from headrace.system.streams import Doorway

from support.capped import MIB
from support.hosts import needs

GUESTS = range(61_001, 61_010)  # they need no account to connect

as_root = needs(root=True)


def fill(capped, **who):
    """Connects until it is refused. Returns how many got in, and the refusal."""
    for count in range(10_000):
        if error := capped.raw(**who).ask("Describe").get("error"):
            return count, error
    raise AssertionError("there is no limit")


def stall(capped, mebibytes, **who):
    """Sends all but the end of a request. Returns the connection, and the refusal if any."""
    raw = capped.raw(**who)
    taken = raw.write(frame(b'{"op":"Describe"}', bytes(mebibytes * MIB))[:-1])
    return raw, None if taken else raw.reply()["error"]


def test_clients_leave_the_manager_descriptors_for_its_own_work(capped):
    count, error = fill(capped.start(descriptors=256))
    assert 150 < count < 192
    assert "limit of connections" in error and "256 open files" in error
    assert "limit of connections" in capped.refusal("jobs")
    with pytest.raises(headrace.RefusedError, match="limit of connections"):
        capped.hr.api().uptime()
    assert capped.hr.sh("true").wait().returncode == 0
    capped.hang_up()
    capped.hr.instance.uptime()  # by its answer, the manager has seen them go
    capped("jobs")


@as_root
def test_guests_lock_out_neither_each_other_nor_the_owner(capped):
    capped.start("--multi-user", descriptors=512)
    for guest in GUESTS[:2]:
        assert fill(capped, userid=guest) == (
            64,
            "you are at a guest's limit of 64 connections; try again later",
        )
    assert [fill(capped, userid=guest)[0] for guest in GUESTS[2:]][-1] == 0
    capped("run", "true")


def test_half_sent_requests_may_hold_512_mib(capped):
    capped.start()
    stalled = [stall(capped, 63) for _ in range(30)]
    assert [error for _, error in stalled[:8]] == [None] * 8
    assert all("limit of 512 MiB of requests under way" in error for _, error in stalled[8:])
    with pytest.raises(headrace.RefusedError, match="limit of 512 MiB"):
        capped.hr.api().submit(["true"], attributes={"user.data": "x" * 20 * MIB})
    capped("jobs")
    (finished, _), (vanished, _) = stalled[:2]
    vanished.close()
    assert finished.write(b"\0") and "pid" in finished.reply()
    assert [stall(capped, 63)[1] is None for _ in range(3)] == [True, True, False]


@as_root
def test_guests_have_a_share_of_that(capped):
    capped.start("--multi-user")
    errors = [stall(capped, 60, userid=guest)[1] for guest in GUESTS[:3] for _ in range(3)]
    assert errors[:2] == errors[3:5] == [None, None]
    assert "a guest's limit of 128 MiB" in errors[2]
    assert "guests are at their limit of 256 MiB" in errors[6]
    assert capped.raw(userid=GUESTS[0]).is_served()
    assert stall(capped, 63)[1] is None


def test_a_refusal_reaches_a_client_behind_a_relay(capped):
    hr = capped.start(config="provider.listen = '127.0.0.1'").hr
    hr.join("far", prefix=("prlimit", "--nofile=256"))
    uri = hr("run", "--requires=rank:1", "printenv", "HEADRACE_URI").stdout.strip()
    raw = capped.raw(uri=uri)
    raw.write(HEADER.pack(2**31, 0) + bytes(MIB))
    assert "limit of 64 MiB" in raw.reply()["error"]
    assert "256 open files" in fill(capped, uri=uri)[1]
    hr("run", "--requires=rank:1", "true")


class RelayedClients:
    """A listener and a relay's messages to it, since no test has 65,536 descriptors to spare."""

    def __init__(self, directory):
        self.requests, self.sent = [], []
        path = str(directory / "socket")
        self.listener = Listener(Reactor(), path, True, lambda *call: self.requests.append(call))

    def write(self, stream, data, guest=None):
        """Returns the refusal, if any."""
        self.sent.clear()
        self.listener.relayed(b"relay", Relayed(stream, data, guest), self.sent.append)
        said = self.sent[0].data if self.sent else b""
        return json.loads(said[HEADER.size :])["error"] if said else None


def test_an_instance_may_have_65536_connections(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.server.rpc.clients.descriptor_limit", lambda: 2**20)
    clients = RelayedClients(tmp_path)
    errors = [clients.write(n, b"\0", GUESTS[n // 4100]) for n in range(9 * 4100)]
    assert errors.count(None) == 32_768
    assert "a guest's limit of 4,096 connections" in errors[4096]
    assert "guests are at their limit of 32,768 connections" in errors[-1]
    errors = [clients.write(n, b"\0") for n in range(100_000, 140_000)]
    assert errors.count(None) == 32_768
    assert "its limit of 65,536 connections" in errors[-1]
    clients.write(0, b"", GUESTS[0])
    assert clients.write(200_000, b"\0", GUESTS[0]) is None
    clients.listener.relay_gone(b"relay")
    assert not clients.listener.clients


def test_the_rest_of_a_refused_request_is_not_taken_for_a_new_one(tmp_path):
    clients = RelayedClients(tmp_path)
    assert "64 MiB" in clients.write(1, HEADER.pack(2**31, 0))
    clients.write(1, frame(b'{"op":"Shutdown","wait":false}'))
    assert not clients.requests and not clients.listener.clients


def test_with_no_descriptor_left_the_door_rests_and_then_opens_again(tmp_path, monkeypatch):
    reactor, path, accepted = Reactor(), str(tmp_path / "socket"), []
    Doorway(reactor, path, lambda *pair: accepted.append(pair), refusal_frame).open(to_all=False)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        ready = reactor.wait()
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            with monkeypatch.context() as patch:
                patch.setattr("time.monotonic", lambda: 0.0)  # so that the rest is not over at once
                reactor.dispatch(ready)
            ready = reactor.wait(0)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert ready == accepted == []
        while not accepted:
            reactor.dispatch(reactor.wait())
    ((connection, userid),) = accepted
    connection.close()
    assert userid == os.geteuid()
