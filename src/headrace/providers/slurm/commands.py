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
        return {
            job: Allocation(state in _UNDER_WAY, int(nodes), float(end) if end.isdigit() else 0.0)
            for job, state, nodes, end in self._rows(*selection)
            if state in (*_UNDER_WAY, *_TO_COME)
        }

    def is_over(self, job: str) -> bool:
        """Whether none of its processes is left."""
        states = [state for listed, state, *_ in self._rows(f"--jobs={job}") if listed == job]
        return not {*_UNDER_WAY, "COMPLETING"}.intersection(states)

    def _rows(self, *selection: str) -> list[list[str]]:
        """`%A` is the job's own id, where `%i` would be that of its array or heterogeneous job."""
        try:
            listing = self.run("squeue", "--noheader", "--all", *selection, "--format=%A %T %D %e")
        except HeadraceError as error:
            if "Invalid job id" in str(error):  # it ended so long ago that Slurm has forgotten it
                return []
            raise
        # With --clusters there are headings too.
        return [line.split(None, 3) for line in listing.splitlines() if line[:1].isdigit()]

    def run(self, *command: str, stdin: str = "") -> str:
        variables = self.variables | {"SLURM_TIME_FORMAT": "%s"}
        return self._site.run(command, stdin, variables).checked(command[0])


def agent_launcher(
    job: str | None = None, host: str | None = None, names_cluster: bool = False
) -> list[str]:
    """Starts the agents of a job, by default the surrounding one. It needs the ticket on stdin."""
    options = json.dumps({"job": job, "host": host, "names_cluster": names_cluster})
    return python_command("headrace.providers.slurm.launcher", options)
