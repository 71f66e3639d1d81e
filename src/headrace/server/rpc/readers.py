"""Threads for listings, so that a slow query never holds up the loop."""

import sqlite3
import threading
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

from headrace.store.database import connect
from headrace.system.reactor import Reactor

_THREADS = 4

T = TypeVar("T")


class Readers:
    def __init__(self, reactor: Reactor, path: str, wake: Callable[[Hashable], None]) -> None:
        self._path = path
        self._wake = wake
        self._pool = ThreadPoolExecutor(_THREADS, "reader")
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()
        self._wake_loop = reactor.bell(self._collect)

    def run(self, query: Callable[[sqlite3.Connection], T]) -> Generator[Hashable, None, T]:
        """For `yield from` in a handler. The query sees one snapshot of what is committed."""
        try:
            future = self._pool.submit(self._execute, query)
        except RuntimeError:  # the user has no process to spare, and a slow answer beats none
            return self._execute(query)
        future.add_done_callback(self._hand_back)
        yield future
        return future.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for connection in self._connections:
            connection.close()

    def _execute(self, query: Callable[[sqlite3.Connection], T]) -> T:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            self._local.connection = connection = connect(self._path)
            self._connections.append(connection)
            connection.execute("PRAGMA query_only = ON")
        connection.execute("BEGIN")
        with connection:
            return query(connection)

    def _hand_back(self, future: Future[Any]) -> None:
        self._finished.put(future)
        self._wake_loop()

    def _collect(self) -> None:
        while not self._finished.empty():
            self._wake(self._finished.get())
