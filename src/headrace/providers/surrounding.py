"""The batch job in which this process runs, and the one in which a state's manager ran."""

import contextlib
import os

from headrace.errors import HeadraceError
from headrace.providers.pbs.allocation import PbsAllocation
from headrace.providers.provider import Provider
from headrace.providers.slurm.allocation import SlurmAllocation
from headrace.providers.slurm.commands import Slurm
from headrace.providers.slurm.surroundings import noted_surroundings, surroundings
from headrace.system.statedir import StateDir


def surrounding_allocation(state: StateDir, kind: str | None) -> Provider | None:
    """The job's nodes as a provider, if this is a job of that kind."""
    if kind == "slurm" and (here := surroundings())["job"]:
        return SlurmAllocation(state, here)
    if kind == "pbs" and "PBS_JOBID" in os.environ:
        return PbsAllocation(state, {k: v for k, v in os.environ.items() if k.startswith("PBS_")})
    return None


def was_started_in_this_job(state: StateDir) -> bool:
    noted, here = noted_surroundings(state), surroundings()
    return bool(here["job"]) and all(noted.get(key) == here[key] for key in ("job", "restarts"))


def ended_with_its_job(state: StateDir, host: str) -> bool:
    """Whether Slurm can vouch that the state's manager on that host is gone."""
    noted, here = noted_surroundings(state), surroundings()
    if not noted.get("job") or noted.get("host") != host:
        return False
    if noted["job"] == here["job"]:
        return bool(noted["restarts"] != here["restarts"])
    with contextlib.suppress(HeadraceError):
        return Slurm(noted["settings"]).is_over(noted["job"])
    return False
