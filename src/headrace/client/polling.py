"""A connection for those who wait for its reply and for something else at once."""

import select

from headrace.client.connection import Connection, Reply


def descriptor_of(connection: Connection) -> int:
    """-1 if it is not open."""
    return connection._socket.fileno() if connection._socket else -1


def receive_once(connection: Connection) -> Reply:
    """Raises ConnectionLostError, where `receive` would send the request again and block."""
    return connection._read_reply(None)


def readable(descriptors: list[int], milliseconds: int | None = None) -> list[int]:
    poller = select.poll()  # `select` cannot take descriptors past 1023
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(milliseconds)]
