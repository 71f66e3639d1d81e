"""Slurm's commands, as its manual pages describe them."""

import json
import os
import subprocess
from typing import NamedTuple

from headrace.errors import HeadraceError
from headrace.system.daemon import python_command

_TIMEOUT_SECONDS = 60
# These would set options of our commands, to suit some other step or job.
_FOREIGN = ("SLURM_", "SRUN_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SALLOC_")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_SITE_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION")
_UNDER_WAY = ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING")
_TO_COME = ("PENDING", "CONFIGURING")


class SlurmJob(NamedTuple):
    running: bool  # or else still to come
    nodes: int
    end: float  # 0 for none


def settings_in_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in (*_KEPT, *_SITE_DEFAULTS) if name in os.environ}


class Slurm:
    def __init__(self, settings: dict[str, str]) -> None:
        own = {key: value for key, value in os.environ.items() if not key.startswith(_FOREIGN)}
        self.environment = own | settings

    def jobs(self, *selection: str) -> dict[str, SlurmJob]:
        """Those that have not ended."""
        try:
            listing = self.run("squeue", "--noheader", "--all", *selection, "--format=%i %T %D %e")
        except HeadraceError as error:
            if "Invalid job id" in str(error):  # it ended so long ago that Slurm has forgotten it
                return {}
            raise
        rows = (line.split(None, 3) for line in listing.splitlines() if line.strip())
        return {
            job: SlurmJob(state in _UNDER_WAY, int(nodes), float(end) if end.isdigit() else 0.0)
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
    """An agent on each node, with all that the job has there. Each reads the ticket on stdin."""
    return [
        *("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", *options),
        *("--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=all"),
        # The loss of one node or agent must not end the others.
        *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),
        *("--job-name=headrace", "--chdir=/"),
        *python_command("headrace.agent.watchdog", json.dumps({"slurm": memory or {}})),
    ]
