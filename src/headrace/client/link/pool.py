"""Connections to one instance, shared safely by threads and signal handlers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.protocol.requests import Reply, Request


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

    def call(
        self, request: Request[Reply], payload: bytes = b"", *, deadline: float | None = None
    ) -> Reply:
        with self.borrow() as connection:
            return connection.call(request, payload, deadline=deadline)

    def call_once(self, request: Request[Reply]) -> Reply:
        with self.borrow() as connection:
            return connection.call_once(request)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self.address.close()
