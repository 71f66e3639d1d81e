"""From an instance's settings to its providers. One that has only local agents has none."""

from headrace.config.settings import Settings
from headrace.providers.autoscaler import Autoscaler
from headrace.providers.provider import Provider
from headrace.providers.ray.cluster import RayCluster
from headrace.providers.slurm.allocation import SlurmAllocation
from headrace.providers.slurm.backend import SlurmBackend
from headrace.providers.slurm.surroundings import note_surroundings, noted_surroundings
from headrace.system.statedir import StateDir


def choose_providers(state: StateDir, settings: Settings, by_hand: bool) -> list[Provider]:
    """`by_hand`: the user ran `start`, so the environment is theirs and not some job's."""
    config = settings.config.provider
    if settings.provider_name == "ray":
        return [RayCluster(state, config)]
    if settings.provider_name != "slurm":
        return []
    noted = note_surroundings(state) if by_hand else noted_surroundings(state)
    if not config.max_nodes or (settings.provider and noted.get("job")):
        return [SlurmAllocation(state, noted)]
    return [Autoscaler(SlurmBackend(state, noted, config), config)]
