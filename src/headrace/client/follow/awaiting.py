"""Waits for the manager without holding up an asyncio loop."""

import asyncio
import contextlib
import time
from typing import Any
from weakref import WeakKeyDictionary

from headrace.client.follow.end_callbacks import EndCallbacks
from headrace.client.link.connection import MANAGER_DEATHS, Connection, ConnectionLostError
from headrace.client.link.polling import readable
from headrace.client.link.pool import ConnectionPool
from headrace.model.job.info import JobInfo
from headrace.protocol.requests import Reply, Request

_CALLBACKS: WeakKeyDictionary[ConnectionPool, EndCallbacks] = WeakKeyDictionary()


async def await_end(pool: ConnectionPool, job_id: int) -> JobInfo:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[JobInfo | Exception] = loop.create_future()

    def deliver(ending: JobInfo | Exception) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(_resolve, ended, ending)

    callbacks = _CALLBACKS.get(pool) or _CALLBACKS.setdefault(
        pool, EndCallbacks(pool.address, daemon=True)
    )
    callbacks.add(job_id, deliver)
    try:
        ending = await ended
    finally:
        callbacks.remove(job_id, deliver)
    if isinstance(ending, Exception):
        raise ending
    return ending


async def await_reply(
    pool: ConnectionPool, request: Request[Reply], deadline: float | None
) -> Reply:
    """`pool.call` as a coroutine."""
    deaths = 0
    while True:
        with pool.borrow() as connection:
            descriptor = connection.fileno()
            if descriptor >= 0 and not readable([descriptor], 0):  # or the manager has hung up
                try:
                    connection.send(request)
                    await _await_readable(connection, deadline)
                    return connection.receive_once(request)
                except ConnectionLostError:
                    if (deaths := deaths + 1) > MANAGER_DEATHS:
                        raise
            connection.close()
        await asyncio.to_thread(_open_one, pool)  # it may have to start a manager


def _open_one(pool: ConnectionPool) -> None:
    with pool.borrow() as connection:
        connection.open()


async def _await_readable(connection: Connection, deadline: float | None) -> None:
    loop, descriptor = asyncio.get_running_loop(), connection.fileno()
    ready: asyncio.Future[bool] = loop.create_future()
    loop.add_reader(descriptor, _resolve, ready, True)
    try:
        # Even a timeout of zero gives the manager time to say what has already happened.
        seconds = None if deadline is None else max(deadline - time.monotonic(), 0.1)
        async with asyncio.timeout(seconds):
            await ready
    except BaseException:
        loop.remove_reader(descriptor)
        connection.close()  # a late reply must not be taken for the next one
        raise
    loop.remove_reader(descriptor)


def _resolve(future: asyncio.Future[Any], value: object) -> None:
    if not future.done():
        future.set_result(value)
