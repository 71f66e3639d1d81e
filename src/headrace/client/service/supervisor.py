"""The main process of the systemd unit. It starts the manager, and replaces one that dies.

The manager cannot be the main process itself. When that ends, systemd kills all else in the unit's
cgroup, and so the agent and the jobs, which are meant to outlive a manager.
"""

import contextlib
import json
import os
import signal
import socket
import sys

from headrace.client.lifetime import NodeChoice, start_instance, stop_instance
from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.client.service.unit import Service
from headrace.errors import HeadraceError
from headrace.system.daemon import is_alive
from headrace.system.statedir import URI_SCHEME, StateDir, socket_path

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
_POLL_SECONDS = 0.25
_RETRY_SECONDS = 5.0


class Supervisor:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._state = StateDir(service.state)
        self._address = Address(state=service.state)
        self._notify_path = os.environ.pop("NOTIFY_SOCKET", None)  # not for our children

    def run(self) -> None:
        """Returns once the instance has been shut down, by a signal or by `shutdown`."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        self._start(self._service.config)
        failed = False  # whether the latest start did, which may be on record as a shutdown
        while not signal.sigtimedwait(_STOP_SIGNALS, _RETRY_SECONDS if failed else _POLL_SECONDS):
            try:
                owner = self._state.read_owner()
                if owner is None or (owner.ended == "shutdown" and not failed):
                    return
                if failed or owner.ended or not is_alive(owner.pid):
                    # Without the file of settings, which may be half edited by now.
                    self._start(None)
                failed = False
            except (HeadraceError, OSError) as error:  # to exit would kill the running jobs
                self._report(f"no manager runs, and the next try is in a moment: {error}")
                failed = True
        stop_instance(self._address, interrupted=True)

    def _start(self, config: str | None) -> None:
        if not (pid := self._running_manager()):
            try:
                start_instance(
                    self._state.path, config, NodeChoice(), True, self._service.multi_user
                )
            except HeadraceError:
                if not (pid := self._running_manager()):  # unless a command was quicker
                    raise
        owner = self._state.read_owner()
        status = f"takes jobs at {URI_SCHEME}{owner and socket_path(owner.runtime_dir)}"
        if pid and _cgroups_of(pid) != _cgroups_of(os.getpid()):
            status += (
                f"; its manager (pid {pid}) was started outside this service, so memory limits "
                "may not be enforced until the service is restarted"
            )
        self._report(status)

    def _running_manager(self) -> int | None:
        with contextlib.closing(Connection(self._address, reason=None)) as connection:
            runs = connection.open() and not connection.greeting["dormant"]
            return connection.greeting["pid"] if runs else None

    def _report(self, status: str) -> None:
        """To the journal, and to `systemctl status` by the protocol of sd_notify(3)."""
        with contextlib.suppress(OSError):
            print(status, file=sys.stderr, flush=True)
        if path := self._notify_path:
            address = "\0" + path[1:] if path.startswith("@") else path
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as to,
            ):
                to.sendto(f"READY=1\nSTATUS={status}".encode(errors="replace"), address)


def _cgroups_of(pid: int) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cgroup", "rb") as file:
        return file.read()
    return b""


def main() -> int:
    try:
        Supervisor(Service(**json.loads(sys.argv[1]))).run()
    except HeadraceError as error:
        print(error, file=sys.stderr)
        return 1
    return 0
