"""Targets that go through the real handlers, core and store, with no socket and no agent.

A request is answered or refused. Whatever it did, listings work and a restart gives the same jobs.
"""

import json
import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Generator, Hashable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import headrace.server.handlers  # noqa: F401  (which registers them)
from headrace.cli.display.table import Table
from headrace.config.settings import read_settings
from headrace.core.invariants import check_resources
from headrace.core.ledger import Node
from headrace.model.job.info import info_from_row
from headrace.model.orders import Exited, Launch, Started, Terminate
from headrace.model.resources.rset import whole_node
from headrace.protocol.frames import HEADER, frame
from headrace.server.engine import Engine
from headrace.server.instance.phases import Phase
from headrace.server.rpc.calls import Calls
from headrace.server.rpc.clients import Client
from headrace.server.rpc.context import HANDLERS
from headrace.server.rpc.preconditions import prepare
from headrace.server.rpc.quotas import Quotas
from headrace.server.rpc.watches import Watches
from headrace.store.database import Database
from headrace.views.fields import FIELDS, job_as_json

from fuzz.seeds import POPULATION, submit_request

_CONFIG = {"resources": {"pools": {"license": 4}, "properties": {"big": "1"}}}
_SETTINGS = read_settings({"config": _CONFIG})
_NODES = [Node(whole_node(r, f"node{r}", 4, 1, 2**33), "first", (2, 2)) for r in range(3)]
# These are about processes and files, which there are none of here.
_LEFT_OUT = ("Hello", "Describe", "Shutdown", "RetireNodes", "Input", "Check", "Backup")
_LEFT_OUT += ("ReadOutput",)  # which waits for an agent
_EVERY_FIELD = " ".join(f"{{{name}}}" for name in FIELDS)
_MOST_STEPS = 20


class _Failures(logging.Handler):
    """The manager logs an error that it did not foresee, and carries on."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]


class Instance:
    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self._database = Database(f"{self._directory.name}/state.db")
        self._database.connection.execute("PRAGMA synchronous = OFF")
        self._database.set_meta("epoch", 1e11)  # in the future, so that ids count from 1
        self._database.commit()
        self.engine = Engine(self._database, _SETTINGS, lambda: None)
        self.engine.scheduling = True
        self._running: dict[tuple[int, int, int], None] = {}
        self._changes_at_reset = -1
        self.restart()
        for number, document in enumerate(POPULATION):
            assert "first" in self.ask(submit_request(document, token=f"{number}"))
        self._populated = sqlite3.connect(":memory:"), dict(self._running)
        self._database.connection.backup(self._populated[0])

    @property
    def is_changed(self) -> bool:
        return self._database.connection.total_changes != self._changes_at_reset

    def reset(self) -> None:
        self._database.rollback()
        self._populated[0].backup(self._database.connection)
        self._running = dict(self._populated[1])
        self.restart()
        self._changes_at_reset = self._database.connection.total_changes

    def restart(self) -> None:
        engine = self.engine
        engine.load()
        engine.scheduling_holds = 0
        handlers = {kind: h for kind, h in HANDLERS.items() if kind.__name__ not in _LEFT_OUT}
        self._calls = Calls(handlers, partial(prepare, engine))
        self._calls.context = SimpleNamespace(
            engine=engine,
            ownership=SimpleNamespace(settings=_SETTINGS),
            agents=SimpleNamespace(links={}, dirty=set()),
            phases=SimpleNamespace(phase=Phase.RUNNING, resume=lambda: None),
            readers=SimpleNamespace(run=self._read),
            watches=Watches(self._calls.wake),
        )
        self._now = time.time()
        for node in _NODES:
            engine.core.nodes.connected(node)
        self.settle()

    def ask(self, request: bytes | dict[str, Any], guest: bool = False) -> dict[str, Any]:
        """The reply, which is empty if the request waits."""
        replies: list[bytes] = []
        listener: Any = SimpleNamespace(quotas=Quotas(1024), clients=set(), connections_made=0)
        listener.on_request = self._calls.accept
        client = Client(listener, os.geteuid() + guest)
        client.send = replies.append
        client.enter()
        message = request if isinstance(request, bytes) else json.dumps(request).encode()
        client.received(frame(message))
        self.settle()
        client.close()
        if not replies:
            return {}
        reply = json.loads(replies[0][HEADER.size :][: HEADER.unpack_from(replies[0])[0]])
        assert reply.get("kind") != "HeadraceError", reply
        return dict(reply)

    def settle(self) -> None:
        for _ in range(_MOST_STEPS):
            self.engine.core.begin(self._now)
            self._calls.run_writers()
            step = self.engine.commit()
            self._calls.committed()
            self._calls.run_readers()
            assert not self.engine.core.queues.fault
            for rank, order in step.orders:
                self._obey(rank, order)
            if not (step.orders or self._calls.busy or self.engine.core.busy):
                break
        check_resources(self.engine.core._core)

    def let_jobs_end(self, status: int) -> None:
        self._now += 100
        self.settle()
        for rank, job, attempt in list(self._running):
            self._exit(rank, job, attempt, status)
        self.settle()

    def listing(self) -> list[list[Any]]:
        rows = self.ask({"op": "ListJobs", "constraint": {}, "limit": 1000})["rows"]
        table = _table()
        for info in map(info_from_row, rows):
            json.dumps(job_as_json(info), allow_nan=False)
            table.row(info).encode()
        return list(rows)

    def check_restart(self) -> None:
        before = {job.id: job.state for job in self.engine.core.jobs.values()}
        assert {job.id: job.state for job in self.engine.store.active_jobs()} == before
        now = self._now
        self.restart()
        self._now = max(now, self._now)

    def _obey(self, rank: int, order: Any) -> None:
        if isinstance(order, Launch):
            self._running[rank, order.job, order.attempt] = None
            self.engine.core.nodes.report(rank, Started(order.job, order.attempt, self._now))
        elif isinstance(order, Terminate):
            self._exit(rank, order.job, order.attempt, order.number)

    def _exit(self, rank: int, job: int, attempt: int, status: int) -> None:
        self._running.pop((rank, job, attempt), None)
        self.engine.core.nodes.report(rank, Exited(job, attempt, self._now, status, 1024, 0.5))

    def _read(self, query: Callable[[sqlite3.Connection], Any]) -> Generator[Hashable, None, Any]:
        yield from ()
        return query(self._database.connection)


@cache
def _table() -> Table:
    return Table(_EVERY_FIELD)


@cache
def _instance() -> Instance:
    return Instance()


def _on_an_instance(target: Callable[[Instance, bytes], None]) -> Callable[[bytes], None]:
    def run(data: bytes) -> None:
        if (instance := _instance()).is_changed:  # most inputs are refused, and a reset is slow
            instance.reset()
        log, failures = logging.getLogger("headrace"), _Failures()
        log.addHandler(failures)
        try:
            target(instance, data)
        except Exception:
            instance.reset()
            raise
        finally:
            log.removeHandler(failures)

    return run


@_on_an_instance
def requests(instance: Instance, data: bytes) -> None:
    for guest in (True, False):
        instance.ask(data, guest)
    if instance.is_changed:
        instance.listing()
        instance.check_restart()
        instance.let_jobs_end(0)


@_on_an_instance
def jobspecs(instance: Instance, data: bytes) -> None:
    try:
        request = submit_request(json.loads(data))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return
    if not (job := instance.ask(request).get("first")):
        return
    for status in (0, 256, 0):  # first the others end, then it fails, then its retry ends
        assert job in [row[0] for row in instance.listing()]
        assert "error" not in instance.ask({"op": "Why", "id": job})
        instance.check_restart()
        instance.let_jobs_end(status)
    assert "document" in instance.ask({"op": "Document", "id": job, "key": "jobspec"})
    instance.ask({"op": "CancelJobs", "ids": [job], "note": ""})
    assert job not in instance.engine.core.jobs
    instance.listing()
    assert "error" not in instance.ask({"op": "Usage", "by": "name", "since": 0})
