"""An agent on each node of the Slurm allocation in which the instance was started."""

import os
import subprocess
from typing import Any

import msgspec

from headrace.errors import HeadraceError, StateError
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.providers.slurm.commands import Slurm, agent_step
from headrace.system.statedir import StateDir, try_lock


class SlurmAllocation(Provider):
    def __init__(self, state: StateDir, surroundings: dict[str, Any]) -> None:
        if not surroundings.get("job"):
            raise StateError(
                "this is no Slurm allocation; start within sbatch or salloc, set max-nodes in "
                "[provider] to have allocations submitted, or give --provider=local"
            )
        self._state = state
        self._job: str = surroundings["job"]
        self._memory = surroundings["memory"]
        self._slurm = Slurm(surroundings["settings"])
        self._step: subprocess.Popen[bytes] | None = None

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        job = self._slurm.jobs(f"--jobs={self._job}").get(self._job)
        if job is None or not job.running:
            return Supply({}, problem=f"the Slurm job {self._job} is not running")
        if self._step and self._step.poll() and self._job not in demand.joined:
            code, self._step = self._step.returncode, None
            raise HeadraceError(f"srun exited with code {code}; see {self._state.log}")
        self._ensure_step(ticket, job.nodes)
        return Supply({self._job: job.end}, job.nodes)

    def stop(self) -> None:
        if self._step:
            try:
                self._step.wait(3)
            except subprocess.TimeoutExpired:
                self._step.terminate()

    def _ensure_step(self, ticket: Ticket, nodes: int) -> None:
        """srun holds the lock, so that a later manager can tell whether it still runs."""
        if (lock := try_lock(self._state.join(f"srun-{self._job}.lock"))) is None:
            return
        try:
            with open(self._state.log, "ab") as log:
                self._step = subprocess.Popen(
                    agent_step(nodes, f"--jobid={self._job}", memory=self._memory),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=self._slurm.environment,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            assert self._step.stdin
            with self._step.stdin as stdin:
                stdin.write(msgspec.json.encode(ticket))
        except OSError as error:
            raise HeadraceError(f"cannot run srun: {error.strerror}") from None
        finally:
            os.close(lock)
