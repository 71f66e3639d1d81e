"""Slurm's commands, as its manual pages describe them."""

import json

from headrace.errors import HeadraceError
from headrace.providers.autoscaler import Allocation
from headrace.providers.site import Site, own_environment
from headrace.system.daemon import python_command

_UNDER_WAY = ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING")
_TO_COME = ("PENDING", "CONFIGURING")


class Slurm:
    def __init__(self, settings: dict[str, str], site: Site | None = None) -> None:
        """`settings` are variables of this machine's, so they do not hold at a remote site."""
        self._site = site or Site("")
        self.variables = {} if self._site.is_remote else settings
        self.environment = own_environment() | settings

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
        variables = self.variables | {"SLURM_TIME_FORMAT": "%s"}
        return self._site.run(command, stdin, variables).checked(command[0])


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
