"""Targets for what arrives on sockets."""

import json
import os
import socket
from types import SimpleNamespace
from typing import Any

import msgspec

from headrace.agent.mpi.pmi import Pmi
from headrace.errors import RefusedError
from headrace.model.resources.layout import TaskGroup
from headrace.protocol import outline
from headrace.protocol.agent_messages import UNREADABLE, FromAgent, FromManager
from headrace.protocol.frames import HEADER, frame
from headrace.protocol.ticket import read_ticket
from headrace.server.rpc.clients import Client
from headrace.server.rpc.quotas import Quotas

_DECODERS = [msgspec.msgpack.Decoder(kind) for kind in (FromAgent, FromManager)]


def tickets(data: bytes) -> None:
    ticket = read_ticket(data)
    assert read_ticket(msgspec.json.encode(ticket)) == ticket
    assert len(ticket.secret_key.encode()) == 40  # or ZeroMQ raises


def agent_messages(data: bytes) -> None:
    for decoder in _DECODERS:
        try:
            message = decoder.decode(data)
        except UNREADABLE:
            continue
        encoded = msgspec.msgpack.encode(message)
        assert msgspec.msgpack.encode(decoder.decode(encoded)) == encoded


def frames(data: bytes) -> None:
    """However the bytes are cut up, a client is passed on whole, refused, or still waited for."""
    requests: list[bytes] = []
    replies: list[bytes] = []
    listener: Any = SimpleNamespace(quotas=Quotas(1024), clients=set(), connections_made=0)
    listener.on_request = lambda _, message, payload: requests.append(frame(message, payload))
    client = Client(listener, os.geteuid())
    client.send = replies.append
    client.enter()
    size, stream = 1 + sum(data[:1]), data[1:]
    for start in range(0, len(stream), size):
        if not (requests or replies):
            client.received(stream[start : start + size])
    whole = len(stream) >= HEADER.size and len(stream) >= HEADER.size + sum(
        HEADER.unpack(stream[:8])
    )
    assert len(requests + replies) == 1 if whole else not requests
    assert all(map(stream.startswith, requests))
    assert all(json.loads(reply[HEADER.size :])["error"] for reply in replies)
    client.close()
    assert not listener.clients


def outlines(data: bytes) -> None:
    """The measure agrees with the decoder on what lies within strings."""
    try:
        depth = _depth(json.loads(data.decode(), object_pairs_hook=lambda p: [v for _, v in p]))
    except (ValueError, RecursionError):
        depth = None
    for levels in (0, 1):
        wrapping = max(0, outline.MAX_DEPTH - (depth or 0)) + levels
        try:
            outline.check_outline(b"[" * wrapping + data + b"]" * wrapping)
        except RefusedError:
            assert depth is None or depth + wrapping > outline.MAX_DEPTH
        else:
            assert depth is None or depth + wrapping <= outline.MAX_DEPTH


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def pmi_lines(data: bytes) -> None:
    """Two tasks of a job on two nodes take turns with the lines."""
    readers: dict[int, Any] = {}
    reactor: Any = SimpleNamespace(watch=readers.__setitem__, unwatch=readers.__delitem__)
    link: Any = SimpleNamespace(send=msgspec.msgpack.encode)
    launch = SimpleNamespace(job=1, attempt=1, total_tasks=4, nodes_with_tasks=2, mapping="")
    placement: Any = SimpleNamespace(launch=launch, tasks=[(TaskGroup((0, 1)), n) for n in (0, 1)])
    placement.rank, placement.task_name = int, str
    pmi = Pmi(reactor, link, placement, lambda cause, code: None)
    tasks = [socket.socket(fileno=pmi.open_for(local)) for local in (0, 1)]
    ours = list(readers)
    try:
        for number, line in enumerate(data.split(b"\n")):
            if ours[turn := number % 2] in readers:
                tasks[turn].sendall(line + b"\n")
                readers[ours[turn]]()
                _check_answers(tasks[turn])
        for local in (0, 1):
            pmi.task_ended(local, 0)
    finally:
        pmi.close()
        for task in tasks:
            task.close()
    assert not readers


def _check_answers(task: socket.socket) -> None:
    try:
        answers = task.recv(2**16, socket.MSG_DONTWAIT)
    except (BlockingIOError, ConnectionError):
        return
    assert all(line.startswith(b"cmd=") for line in answers.split(b"\n")[:-1])
