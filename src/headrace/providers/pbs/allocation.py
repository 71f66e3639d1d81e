"""An agent on each host of the PBS job in which the instance was started."""

import contextlib
import json
import os
import signal
import subprocess

import msgspec

from headrace.errors import HeadraceError, StateError
from headrace.protocol.ticket import Ticket
from headrace.providers.pbs.backend import LAUNCHER
from headrace.providers.pbs.commands import Pbs
from headrace.providers.provider import Demand, Provider, Supply
from headrace.providers.site import Site
from headrace.system.daemon import python_command
from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir, is_locked, try_lock

_STOP_SECONDS = 3


def surrounding_job(state: StateDir, by_hand: bool) -> dict[str, str]:
    """PBS's variables as `start` saw them, stored for a later manager that may not inherit them."""
    path = state.join("pbs.json")
    if by_hand:
        variables = {key: value for key, value in os.environ.items() if key.startswith("PBS_")}
        write_atomically(path, json.dumps(variables).encode())
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        return dict(json.load(file))
    return {}


class PbsAllocation(Provider):
    surrounds = True

    def __init__(self, state: StateDir, variables: dict[str, str]) -> None:
        if "PBS_JOBID" not in variables:
            raise StateError(
                "this is no PBS job; start within qsub, set max-nodes in [provider] to have jobs "
                "submitted, or give --provider=local"
            )
        self._state = state
        self._job = variables["PBS_JOBID"]
        self._variables = variables
        self._pbs = Pbs(Site(state.path), variables)
        self._lock = state.join(f"pbs-{self._job}.lock")
        self._launcher: subprocess.Popen[bytes] | None = None

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        job = next(iter(self._pbs.jobs(self._job).values()), None)
        if job is None or not job.running:
            return Supply({}, problem=f"the PBS job {self._job} is not running")
        if self._launcher and self._launcher.poll() is not None and self._job not in demand.joined:
            self._launcher = None
            raise HeadraceError(f"pbsdsh started no agent; see {self._state.log}")
        self._ensure_launcher(ticket)
        return Supply({self._job: job.end}, job.nodes)

    def stop(self) -> None:
        if self._launcher:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._launcher.wait(_STOP_SECONDS)
        if is_locked(self._lock):
            with contextlib.suppress(OSError, ValueError), open(self._lock, "rb") as file:
                os.kill(int(file.read()), signal.SIGTERM)

    def _ensure_launcher(self, ticket: Ticket) -> None:
        """The launcher holds the lock, so that a later manager can tell whether it still runs."""
        if (lock := try_lock(self._lock)) is None:
            return
        with open(lock, "wb") as record, open(self._state.log, "ab") as log:
            self._launcher = subprocess.Popen(
                python_command(LAUNCHER),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | self._variables,
                pass_fds=[lock],
                start_new_session=True,
            )
            record.write(b"%-20d" % self._launcher.pid)
        assert self._launcher.stdin
        with self._launcher.stdin as stdin:
            stdin.write(msgspec.json.encode(ticket))
