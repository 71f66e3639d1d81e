"""Slurm's commands, as its manual pages describe them."""

import json
import os
import subprocess

from headrace.errors import HeadraceError
from headrace.providers.autoscaler import Allocation
from headrace.system.daemon import python_command

_TIMEOUT_SECONDS = 60
# Variables with these prefixes would give our commands the options of some other job or step.
_FOREIGN = ("SLURM_", "SRUN_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SALLOC_")
_UNDER_WAY = ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING")
_TO_COME = ("PENDING", "CONFIGURING")


class Slurm:
    def __init__(self, settings: dict[str, str]) -> None:
        own = {key: value for key, value in os.environ.items() if not key.startswith(_FOREIGN)}
        self.environment = own | settings

    def jobs(self, *selection: str) -> dict[str, Allocation]:
        """The selected jobs that have not ended, by id."""
        try:
            listing = self.run("squeue", "--noheader", "--all", *selection, "--format=%i %T %D %e")
        except HeadraceError as error:
            if "Invalid job id" in str(error):  # it ended so long ago that Slurm has forgotten it
                return {}
            raise
        rows = (line.split(None, 3) for line in listing.splitlines() if line.strip())
        return {
            job: Allocation(state in _UNDER_WAY, int(nodes), float(end) if end.isdigit() else 0.0)
            for job, state, nodes, end in rows
            if state in (*_UNDER_WAY, *_TO_COME)
        }

    def run(self, *command: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                text=True,
                errors="replace",
                env=self.environment | {"SLURM_TIME_FORMAT": "%s"},
                timeout=_TIMEOUT_SECONDS,
            )
        except OSError as error:
            raise HeadraceError(f"cannot run {command[0]}: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise HeadraceError(f"{command[0]} did not answer in {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise HeadraceError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
        return done.stdout


def agent_step(nodes: int, *options: str, memory: dict[str, str] | None = None) -> list[str]:
    """The srun that starts an agent on each node of a job. It must get the ticket on stdin."""
    return [
        *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", *options),
        *("--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=all"),
        # The loss of one node or agent must not end the others.
        *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),
        *("--job-name=headrace", "--chdir=/"),
        *python_command("headrace.agent.watchdog", json.dumps({"slurm": memory or {}})),
    ]
