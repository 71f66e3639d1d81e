"""Runs on the first host of a PBS job, and keeps an agent on each. It takes the ticket on stdin.

`pbsdsh` passes on neither stdin nor our environment, and a command line is no place for a secret.
So each host runs a private script from the user's home, which the hosts must share.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time

from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket, read_ticket
from headrace.providers.pbs.commands import Pbs, Share, shares_of
from headrace.providers.site import Site, exec_with_ticket
from headrace.system.daemon import python_command
from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir

_NEEDED_BY_PYTHON = ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")
_CHECK_SECONDS = 0.5
_RESTART_SECONDS = 30.0  # between one host's restarts


class Host:
    def __init__(self, index: int, script: str) -> None:
        self._command = ["pbsdsh", "-n", str(index), "--", "/bin/bash", script]
        self._script = script
        self._not_before = 0.0
        self.task = self._start()

    def restart_if_killed(self) -> None:
        if self.task.poll() is not None and not self.is_done and time.time() > self._not_before:
            self.task, self._not_before = self._start(), time.time() + _RESTART_SECONDS

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(self._command, stdin=subprocess.DEVNULL)

    @property
    def is_done(self) -> bool:
        """Whether its watchdog ended by itself. The exit status of `pbsdsh` does not tell."""
        return self.task.poll() is not None and not os.path.exists(self._script)


def script_for(ticket: Ticket, job: str, rank: int, host: str, share: Share) -> str:
    options = {"group": job, "host": host, "rank": rank, **share._asdict()}
    options["memory"] = share.memory or None
    watchdog = python_command("headrace.agent.watchdog", json.dumps(options))
    kept = (name for name in _NEEDED_BY_PYTHON if name in os.environ)
    exports = "".join(f"export {name}={shlex.quote(os.environ[name])}\n" for name in kept)
    return f'{exports}({exec_with_ticket(watchdog, ticket)})\n[ $? -gt 128 ] || rm -f "$0"\n'


def keep_agents(ticket: Ticket, job: str, directory: str) -> None:
    with open(os.environ["PBS_NODEFILE"], encoding="utf-8") as file:
        lines = [name.partition(".")[0] for name in file.read().split()]  # `pbsdsh -n` counts these
    (attributes,) = Pbs(Site("")).attributes(job).values()
    hosts: dict[str, Host] = {}
    try:
        for rank, (name, share) in enumerate(shares_of(attributes).items()):
            if share.cpus and (short := name.partition(".")[0]) in lines:
                path = os.path.join(directory, name)
                write_atomically(path, script_for(ticket, job, rank, name, share).encode())
                hosts[name] = Host(lines.index(short), path)
        while not all(host.is_done for host in hosts.values()):
            for host in hosts.values():
                host.restart_if_killed()
            time.sleep(_CHECK_SECONDS)
    finally:
        for host in hosts.values():
            host.task.terminate()


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        ticket = read_ticket(sys.stdin.buffer.read())
        os.makedirs(StateDir.home(), mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".pbs-", dir=StateDir.home()) as directory:
            keep_agents(ticket, os.environ["PBS_JOBID"], directory)
    except (HeadraceError, OSError) as error:
        print(f"headrace: {error}", file=sys.stderr)
        return 1
    return 0


sys.exit(main())
