"""An agent on each node of the Slurm allocation in which the instance was started."""

import contextlib
import os
import signal
import subprocess
from typing import Any

import msgspec

from headrace.config.groups import Levels
from headrace.errors import HeadraceError, StateError
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.providers.restarts import Restarts
from headrace.providers.slurm.commands import Slurm, agent_launcher
from headrace.providers.slurm.surroundings import allocation_id, noted_successor
from headrace.providers.slurm.topology import find_topology
from headrace.system.statedir import StateDir, try_lock

_STOP_SECONDS = 3


class SlurmAllocation(Provider):
    surrounds = True

    def __init__(self, state: StateDir, surroundings: dict[str, Any]) -> None:
        if not surroundings.get("job"):
            raise StateError(
                "this is no Slurm allocation; start within sbatch or salloc, set max-nodes in "
                "[provider] to have allocations submitted, or give --provider=local"
            )
        self._state = state
        self._job: str = surroundings["job"]
        self._components: list[str] = surroundings.get("components") or [self._job]
        self._id = allocation_id(self._job, surroundings.get("restarts"))
        self._slurm = Slurm(surroundings["settings"])
        self._launcher: subprocess.Popen[bytes] | None = None
        self._has_ended = False
        self._restarts = Restarts()
        self._restarted: list[subprocess.Popen[bytes]] = []

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        found = {} if self._has_ended else self._slurm.jobs(f"--jobs={self._job}")
        parts = [found[job] for job in self._components if job in found and found[job].running]
        if not parts:
            self._has_ended = True
            problem = f"the Slurm job {self._job} is not running"
            return Supply({}, problem=problem, queued=self._queued_successor())
        if self._launcher and self._launcher.poll() and self._id not in demand.joined:
            code, self._launcher = self._launcher.returncode, None
            raise HeadraceError(f"srun exited with code {code}; see {self._state.log}")
        self._ensure_launcher(ticket)
        self._restarted = [each for each in self._restarted if each.poll() is None]
        for _, host in self._restarts.due([place for place in demand.lost if place[0] == self._id]):
            self._restarted.append(self._launch(ticket, agent_launcher(self._job, host)))
        end = min((part.end for part in parts if part.end), default=0.0)
        return Supply({self._id: end}, sum(part.nodes for part in parts))

    def find_topology(self) -> Levels:
        return find_topology(self._slurm)

    def stop(self) -> None:
        if self._launcher:
            try:
                self._launcher.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._launcher.pid, signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._launcher.wait(_STOP_SECONDS)

    def _queued_successor(self) -> dict[str, int]:
        job = noted_successor(self._state)
        found = self._slurm.jobs(f"--jobs={job}") if job else {}
        return {key: each.nodes for key, each in found.items() if key == job}

    def _ensure_launcher(self, ticket: Ticket) -> None:
        """The launcher holds the lock, so that a later manager can tell whether it still runs."""
        if (lock := try_lock(self._state.join(f"srun-{self._id}.lock"))) is None:
            return
        try:
            self._launcher = self._launch(ticket, agent_launcher(self._job), lock)
        finally:
            os.close(lock)

    def _launch(self, ticket: Ticket, command: list[str], *held: int) -> "subprocess.Popen[bytes]":
        try:
            with open(self._state.log, "ab") as log:
                launcher = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=self._slurm.environment,
                    pass_fds=held,
                    start_new_session=True,
                )
            assert launcher.stdin
            with launcher.stdin as stdin:
                stdin.write(msgspec.json.encode(ticket))
        except OSError as error:
            raise HeadraceError(f"cannot start the agents: {error.strerror}") from None
        return launcher
