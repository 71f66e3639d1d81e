"""From an instance's settings to its providers. One that has only local agents has none."""

from typing import Any

from headrace.config.providers import ProviderConfig
from headrace.config.settings import Settings
from headrace.providers.autoscaler import Autoscaler
from headrace.providers.local import ThisMachine
from headrace.providers.provider import Provider, files_of
from headrace.providers.ray.cluster import RayCluster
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
        if not config.max_nodes or (not name and settings.provider and noted.get("job")):
            return SlurmAllocation(state, noted)
        return Autoscaler(SlurmBackend(files_of(state, name), noted, name, config), config)

    return {name: choose(name, config) for name, config in settings.providers.items()}
