"""Agents on another host: keys, relays, versions and partitions."""

import json
import os
import socket

import msgspec
import psutil
import zmq

from headrace.protocol.agent_messages import AGENT_PROTOCOL, Dismiss, FromManager, Hello, Welcome

from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.hosts import Hosts, needs

namespaces = needs("ip", "nsenter", root=True)
LOOPBACK = "provider.listen = '127.0.0.1'"


def two_hosts(hr, hosts, lost_after="30s"):
    config = f"provider.listen = '{Hosts.ADDRESSES[0]}'\nnode.lost-after = '{lost_after}'"
    hr.start("--test-size=1", "--test-cores=1", config=config, prefix=hosts.on(0))
    return hr.join("far", prefix=hosts.on(1))


def on_far(hr, script, **options):
    return hr.sh(script, requires="host:far", **options)


def listening(pid):
    return [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]


def test_nothing_listens_unless_asked(hr):
    hr.start("--test-size=2")
    assert [listening(process.pid) for process in hr.processes()] == [[]] * 3
    hr("shutdown")
    hr.start(config=LOOPBACK)
    assert listening(hr.json("uptime", "--json")["pid"]) == ["127.0.0.1"]


def greet(ticket, keys, protocol=AGENT_PROTOCOL):
    """The manager's answer to a greeting, or None if the handshake fails."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger = 0
        if keys:
            peer.curve_serverkey = ticket["manager_key"].encode()
            peer.curve_publickey, peer.curve_secretkey = keys
        with peer.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        ) as monitor:
            peer.connect(f"tcp://127.0.0.1:{ticket['port']}")
            peer.send(
                msgspec.msgpack.encode(
                    Hello(protocol, 0, "x", 1, "i", False, 1, 0, None, member="m")
                )
            )
            event = int.from_bytes(monitor.recv_multipart()[0][:2], "little")
            peer.disable_monitor()
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return msgspec.msgpack.decode(peer.recv(), type=FromManager)
    return None


def test_only_a_peer_with_the_key_and_the_protocol_gets_anything(hr):
    hr.start(config=LOOPBACK)
    ticket = json.loads((hr.state / "ticket.json").read_text())
    keys = ticket["public_key"].encode(), ticket["secret_key"].encode()
    assert greet(ticket, None) is None
    assert greet(ticket, zmq.curve_keypair()) is None
    with socket.create_connection(("127.0.0.1", ticket["port"])) as raw:
        raw.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert greet(ticket, keys, protocol=99) == Dismiss(
        f"it speaks protocol 99, and the manager {AGENT_PROTOCOL}", "refused"
    )
    assert len(hr.instance.nodes()) == 1
    assert isinstance(greet(ticket, keys), Welcome)
    assert all(
        (hr.state / name).stat().st_mode & 0o077 == 0 for name in ("ticket.json", "keys.json")
    )


def test_what_is_not_a_ticket_is_refused(hr):
    assert "not a ticket" in hr.refusal("join", "-", input="{}")


@namespaces
def test_a_far_node_has_input_output_and_the_commands_and_no_key_in_sight(hr, hosts):
    watchdog = two_hosts(hr, hosts)
    script = (
        "cat; headrace job memo self seen=$(headrace jobs -no {nodelist}); echo $HEADRACE_URI >&2"
    )
    done = hr("run", "--requires=host:far", "sh", "-c", script, input="x" * 3_000_000)
    assert len(done.stdout) == 3_000_000 and done.stderr.strip() != hr.instance.uri
    assert hr.instance.last()[0].info().memo == {"seen": "far"}
    secret = json.loads((hr.state / "ticket.json").read_text())["secret_key"]
    assert not any(secret in " ".join(process.cmdline()) for process in hr.processes())
    meeting = hr("run", "-N2", "sh", "-c", "echo $MASTER_ADDR").stdout.split()
    assert meeting == [Hosts.ADDRESSES[0]] * 2
    hr("shutdown")
    assert watchdog.wait() == 0


@namespaces
def test_a_short_partition_changes_nothing(hr, hosts):
    two_hosts(hr, hosts, lost_after="10m")
    gate, last = hr.gate(), hr.gate("last")
    job = on_far(
        hr, f"echo before; {gate.wait}; echo during; {last.wait}; headrace job memo self after=1"
    )
    await_lines(job)
    hosts.set_link(False)
    gate.open()
    sent_during = on_far(hr, "true")
    hosts.set_link(True)
    await_lines(job, 2)
    last.open()
    assert (job.wait().success, job.output(), job.info().attempt) == (True, "before\nduring\n", 1)
    assert sent_during.wait().success


@namespaces
def test_after_a_long_partition_the_node_is_lost_and_then_rejoins_clean(hr, hosts):
    two_hosts(hr, hosts, lost_after="4s")
    job = on_far(hr, "echo $$; exec sleep 999")
    (pid,) = await_lines(job)
    hosts.set_link(False)
    assert "node failure on far (rank 1): its agent was silent" in job.wait().exception.note
    waiting = on_far(hr, f"! kill -0 {pid}")
    assert "far is down" in waiting.why()
    hosts.set_link(True)
    assert waiting.wait().success and waiting.info().ranks == "1"


def test_a_joined_agent_outlives_its_manager_and_is_replaced_if_killed(hr):
    hr.start("--test-size=1", "--test-cores=1", config=LOOPBACK)
    hr.join("far")
    gate = hr.gate()
    job = on_far(
        hr, f"echo $$; {gate.wait}; headrace job memo self a=1; echo on; sleep 999", retries=1
    )
    (pid,) = await_lines(job)
    hr.kill_manager()
    hr("uptime")
    gate.open()
    await_lines(job, 2)
    kill_and_wait(hr.agent_pid(1))
    job.wait_event("realloc")
    assert wait_for_exit(int(pid))


def test_jobs_sent_to_a_node_as_it_leaves_are_not_lost(hr):
    hr.start("--test-size=1", "--test-cores=1", config=LOOPBACK)
    watchdog = hr.join("far")
    ids = hr.submit("--cc=1-300", "--retries=1", "true").split()
    hr.instance.job(ids[20]).wait()
    watchdog.terminate()
    assert watchdog.wait() == 0
    assert all(info.success for info in hr.instance.wait(ids))


@namespaces
def test_proxy_reaches_an_instance_on_the_far_host(hr, hosts):
    two_hosts(hr, hosts)
    job = hr("alloc", "--bg", "--requires=host:far").stdout.strip()
    uri = hr.instance.job(job).info().memo["uri"]
    os.unlink(uri.removeprefix("local://"))  # which this machine would not see anyway
    os.unlink(os.path.dirname(uri.removeprefix("local://")) + "/state")
    assert (
        hr("proxy", job, "headrace", "hostlist", "instance", prefix=hosts.on(0)).stdout == "far\n"
    )
    hr("proxy", job, "headrace", "shutdown", prefix=hosts.on(0))
    assert hr.instance.job(job).wait().success
