"""Calls back as jobs end, from one thread, for a set of jobs that changes meanwhile.

The thread and its connection exist only while some job is watched.
"""

import os
import threading
import time
from collections.abc import Callable

from headrace.client.follow.watching import IDS_PER_REQUEST
from headrace.client.link.address import Address
from headrace.client.link.connection import Connection, ConnectionLostError
from headrace.client.link.polling import readable
from headrace.errors import RefusedError
from headrace.model.job.info import JobInfo, info_from_row
from headrace.protocol import replies, requests

# It gets the ended job, or the reason why that cannot be had, and must not raise.
Callback = Callable[[JobInfo | Exception], None]

_POLL_MILLISECONDS = 10
_CROWD_JOBS = 100  # with more to wait for, news is left to gather between requests
_PATIENCE_SECONDS_PER_JOB = 0.0001


class EndCallbacks:
    def __init__(
        self,
        address: Address,
        *,
        daemon: bool,
        before: Callable[[list[JobInfo]], None] = lambda ended: None,
    ) -> None:
        """Unless it is a `daemon`, the program does not exit while a job is watched.

        `before` gets the jobs that have ended together, ahead of their callbacks.
        """
        self._before = before
        self._address = address
        self._daemon = daemon
        self._lock = threading.RLock()  # garbage collection may call `remove` at any point
        self._callbacks: dict[int, list[Callback]] = {}
        self._unsent: list[int] = []  # watched jobs that the manager has not been told of
        self._thread: threading.Thread | None = None
        self._wake_fd = -1

    def add(self, job_id: int, callback: Callback) -> None:
        with self._lock:
            if not (self._thread and self._thread.is_alive()):  # a thread does not survive a fork
                self._wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
                self._thread = threading.Thread(
                    target=self._run, name="headrace-watcher", daemon=self._daemon
                )
                self._thread.start()
            self._callbacks.setdefault(job_id, []).append(callback)
            self._unsent.append(job_id)
            os.eventfd_write(self._wake_fd, 1)

    def remove(self, job_id: int, callback: Callback) -> None:
        with self._lock:
            if callback in (callbacks := self._callbacks.get(job_id, [])):
                callbacks.remove(callback)
                if not callbacks:
                    del self._callbacks[job_id]
                if not self._callbacks and self._thread:
                    os.eventfd_write(self._wake_fd, 1)

    def join(self) -> None:
        """Waits until nothing is watched, unless it is called from a callback."""
        while (thread := self._thread) and thread is not threading.current_thread():
            thread.join()
            if thread is self._thread:
                return

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._callbacks:
                    os.close(self._wake_fd)
                    self._thread, self._unsent = None, []
                    return
                # The manager keeps the list with the connection, so a new one starts over.
                self._unsent = list(self._callbacks)
            connection = Connection(self._address)
            try:
                self._follow(connection)
            except ConnectionLostError:
                pass
            except Exception as error:
                for job_id in list(self._callbacks):
                    self._settle(job_id, error)
            finally:
                connection.close()

    def _follow(self, connection: Connection) -> None:
        """Returns when nothing is watched, or the connection must be given up."""
        connection.open()
        greeting, told_at = connection.greeting, 0.0
        while connection.greeting is greeting:
            with self._lock:
                if not self._callbacks:
                    return
                os.eventfd_write(self._wake_fd, 1)  # so that the read cannot fail
                os.eventfd_read(self._wake_fd)
                ids = self._unsent[:IDS_PER_REQUEST]
                del self._unsent[:IDS_PER_REQUEST]
                patience = len(self._callbacks) * _PATIENCE_SECONDS_PER_JOB
                is_crowded = len(self._callbacks) > _CROWD_JOBS and not self._unsent
            if ids:
                self._send_ids(connection, ids)
                told_at = time.monotonic()
            elif time.monotonic() < told_at + patience:
                # To interrupt a wait we must reconnect and resend every id. So while jobs
                # are still being added, poll instead.
                readable([self._wake_fd], _POLL_MILLISECONDS)
                self._send_ids(connection, [])
            else:
                connection.send(request := _watch([], wait=True))
                descriptor = connection.fileno()
                if descriptor not in readable([descriptor, self._wake_fd]):
                    return
                self._hand_out(connection.receive_once(request))
            if is_crowded:
                time.sleep(_POLL_MILLISECONDS / 1000)

    def _send_ids(self, connection: Connection, ids: list[int]) -> None:
        connection.send(request := _watch(ids, wait=False))
        try:
            reply = connection.receive_once(request)
        except RefusedError as error:
            if not ids:
                raise
            if len(ids) == 1:
                self._settle(ids[0], error)
            else:  # the refusal does not say which job is unknown
                self._send_ids(connection, ids[: len(ids) // 2])
                self._send_ids(connection, ids[len(ids) // 2 :])
        else:
            self._hand_out(reply)

    def _hand_out(self, reply: replies.Watch) -> None:
        self._before(ended := [info_from_row(row) for row, _ in reply["settled"]])
        for info in ended:
            self._settle(info.id, info)

    def _settle(self, job_id: int, ending: JobInfo | Exception) -> None:
        with self._lock:
            callbacks = self._callbacks.pop(job_id, [])
        for callback in callbacks:
            callback(ending)


def _watch(ids: list[int], wait: bool) -> requests.Watch:
    return requests.Watch(ids=ids, log="main", event="clean", output=False, wait=wait)
