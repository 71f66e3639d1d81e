"""From an instance's settings to its providers. One that has only local agents has none."""

from typing import Any

from headrace.config.providers import ProviderConfig
from headrace.config.settings import Settings
from headrace.providers.autoscaler import Autoscaler
from headrace.providers.local import ThisMachine
from headrace.providers.pbs.allocation import PbsAllocation, surrounding_job
from headrace.providers.pbs.backend import PbsBackend
from headrace.providers.provider import Provider, files_of
from headrace.providers.ray.cluster import RayCluster
from headrace.providers.site import Site
from headrace.providers.slurm.allocation import SlurmAllocation
from headrace.providers.slurm.backend import SlurmBackend
from headrace.providers.slurm.surroundings import note_surroundings, noted_surroundings
from headrace.system.statedir import StateDir


def choose_providers(state: StateDir, settings: Settings, by_hand: bool) -> dict[str, Provider]:
    """By name. `by_hand`: the user ran `start`, so the environment is theirs and not some job's."""
    noted: dict[str, Any] = {}
    if any(config.type in ("slurm", "pbs") for config in settings.providers.values()):
        noted = note_surroundings(state) if by_hand else noted_surroundings(state)

    def choose(name: str, config: ProviderConfig) -> Provider:
        if config.type == "local":
            return ThisMachine()
        if config.type == "ray":
            return RayCluster(state, name, config)
        if config.type == "ssh":
            from headrace.providers.ssh.hosts import SshHosts  # loads asyncio

            return SshHosts(config)
        # With max-nodes, only the flag makes it use the job that surrounds it.
        by_flag = not name and settings.provider
        if config.type == "pbs":
            variables = surrounding_job(state, by_hand)
            if not config.max_nodes or (by_flag and "PBS_JOBID" in variables):
                return PbsAllocation(state, variables)
            job_name = noted["name"] + (name and f"-{name}")
            return Autoscaler(PbsBackend(_site(state, name, config), job_name, config), config)
        if not config.max_nodes or (by_flag and noted.get("job")):
            return SlurmAllocation(state, noted)
        return Autoscaler(SlurmBackend(_site(state, name, config), noted, name, config), config)

    return {name: choose(name, config) for name, config in settings.providers.items()}


def _site(state: StateDir, name: str, config: ProviderConfig) -> Site:
    if config.login:
        from headrace.providers.ssh.login import Login  # loads asyncio

        return Login(config.login, config)
    return Site(files_of(state, name).path, config.python)
