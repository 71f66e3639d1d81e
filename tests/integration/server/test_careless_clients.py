"""Clients that stall or vanish at any point of a request cost the others nothing."""

import json
import os
import signal
import socket

import psutil
import pytest

import headrace
from headrace.client.link.connection import Connection
from headrace.protocol.frames import frame

from support.harness import await_lines, kill_and_wait
from support.observing import await_condition, check_not_spinning


@pytest.fixture
def manager(hr):
    """Checks afterwards that it still serves, and has let go of every connection."""
    hr.start("--test-size=1", "--test-cores=2")
    process = psutil.Process(hr.instance.uptime()["pid"])
    yield process
    assert hr("run", "echo", "fine").stdout == "fine\n"
    assert hr.instance.uptime()["pid"] == process.pid
    path = socket_path(hr)
    hr.instance.close()
    await_condition(lambda: [c.laddr for c in process.net_connections("unix")].count(path) == 1)
    check_not_spinning(process.pid)
    assert "Traceback" not in (hr.state / "headrace.log").read_text()


def socket_path(hr):
    return hr.instance.uri.removeprefix("local://")


def dial(hr):
    client = socket.socket(socket.AF_UNIX)
    client.connect(socket_path(hr))
    return client


def requests_of(hr, monkeypatch, action):
    """The bytes that the real client sends."""
    sent, send = [], Connection.send

    def note(self, request, payload=b""):
        message = json.dumps({"op": type(request).__name__, **vars(request)})
        sent.append(frame(message.encode(), payload))
        send(self, request, payload)

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "send", note)
        action()
    return sent


def test_half_a_submit_is_no_submit(hr, manager, monkeypatch):
    (request,) = requests_of(hr, monkeypatch, lambda: hr.sh("true"))
    request = request.replace(b'"token": "', b'"token":"0')  # or it would count as a repeat
    clients = []
    for size in (0, 1, 8, len(request) // 2, len(request) - 1):
        clients.append(dial(hr))
        clients[-1].sendall(request[:size])
    assert hr.sh("true").wait().success
    check_not_spinning(manager.pid)
    for client in clients:
        client.close()
    assert len(hr.instance.last(None)) == 2
    with dial(hr) as client:  # a whole one counts, though nobody waits for its id
        client.sendall(request)
    await_condition(lambda: len(hr.instance.last(None)) == 3)
    assert hr.instance.last()[0].wait().success


def test_replies_that_are_never_read(hr, manager, monkeypatch):
    job = hr.sh("seq 1000000")
    job.wait()
    requests = requests_of(
        hr, monkeypatch, lambda: (job.output(), hr.instance.jobs(states=["inactive"]))
    )
    clients = [dial(hr) for _ in requests * 3]
    for client, request in zip(clients, requests * 3, strict=True):
        client.sendall(request)
        client.recv(1)
    assert hr.sh("true").wait().success
    assert hr.instance.purge(job) == 1
    check_not_spinning(manager.pid)
    for client in clients:
        client.close()


def test_a_stopped_reader_holds_up_no_job_and_misses_nothing(hr, manager):
    gate = hr.gate()
    run = hr.spawn("run", "sh", "-c", f"echo ready; {gate.wait}; seq 1000000")
    assert run.stdout.readline() == "ready\n"
    run.send_signal(signal.SIGSTOP)
    gate.open()
    assert hr.instance.last()[0].wait().success
    run.send_signal(signal.SIGCONT)
    assert run.stdout.read().split() == list(map(str, range(1, 1000001)))
    assert run.wait() == 0


def test_waiters_that_are_killed_take_nothing_with_them(hr, manager):
    gate, path = hr.gate(), socket_path(hr)
    job = hr.sh(f"echo ready; {gate.wait}; exit 3", waitable=True)
    await_lines(job)

    def connections():
        return [c.laddr for c in manager.net_connections("unix")].count(path)

    for command in (
        ["job", "attach", job.id],
        ["job", "wait", job.id],
        ["job", "wait", "--all"],
        ["job", "eventlog", "--follow", job.id],
        ["journal", "--follow"],
        ["queue", "drain"],
    ):
        before, waiter = connections(), hr.spawn(*command)
        await_condition(lambda before=before: connections() > before)
        check_not_spinning(waiter.pid)  # so it has asked, and waits
        kill_and_wait(waiter.pid)
        await_condition(lambda before=before: connections() <= before)
    gate.open()
    assert hr.instance.reap(job).returncode == 3


def test_a_bulk_submit_that_is_killed_leaves_whole_batches(hr, manager):
    submit = hr.spawn("submit", "--cc=1-1000000", "--urgency=hold", "true")
    first = submit.stdout.readline()
    os.kill(submit.pid, signal.SIGKILL)
    printed = (first + submit.stdout.read()).split("\n")[:-1]
    taken = hr.instance.last(None)[::-1]
    assert taken[: len(printed)] == list(map(hr.instance.job, printed))
    assert len(taken) % 1000 == 0


def test_a_cancel_of_many_jobs_goes_on_without_its_client(hr, manager, monkeypatch):
    (request,) = requests_of(hr, monkeypatch, hr.instance.cancel_all)
    hr.instance.submit_many([headrace.Jobspec.from_command(["true"])] * 5000, urgency="hold")
    with dial(hr) as client:
        client.sendall(request)
    hr.instance.drain(timeout=300)
