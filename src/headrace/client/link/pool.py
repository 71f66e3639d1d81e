"""Connections to one instance, shared safely by threads and signal handlers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.client.link.address import Address
from headrace.client.link.connection import Connection, Reply


class ConnectionPool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._idle: list[Connection] = []
        self._pid = os.getpid()

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        if self._pid != os.getpid():  # after a fork, the sockets are the parent's too
            self.close()
            self._pid = os.getpid()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self.address)
        try:
            yield connection
        finally:
            self._idle.append(connection)

    def call(self, op: str, payload: bytes = b"", **fields: Any) -> Reply:
        with self.borrow() as connection:
            return connection.call(op, payload, **fields)

    def call_once(self, op: str, **fields: Any) -> Reply:
        with self.borrow() as connection:
            return connection.call_once(op, **fields)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
