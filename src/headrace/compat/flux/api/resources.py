"""`flux.resource.resource_list`: counts of what is up, free, allocated and down."""

from dataclasses import dataclass

from headrace.client.cluster import NodeInfo
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.refusals import Partial
from headrace.compat.flux.api.reply import Reply


@dataclass(frozen=True)
class ResourceSet(Partial):
    nnodes: int
    ncores: int
    ngpus: int


class SchedResourceList(Partial):
    def __init__(self, nodes: list[NodeInfo]) -> None:
        up = [node for node in nodes if node.online and not node.drained]
        down = [node for node in nodes if not node.online or node.drained]
        self.all, self.up, self.down = (
            _total([(node.ncores, node.ngpus) for node in some]) for some in (nodes, up, down)
        )
        self.free = _total([(len(node.free_cores), len(node.free_gpus)) for node in up])
        self.allocated = _total(
            [
                (node.ncores - len(node.free_cores), node.ngpus - len(node.free_gpus))
                for node in nodes
                if node.jobs
            ]
        )


def resource_list(flux_handle: Flux) -> Reply[SchedResourceList]:
    return Reply(lambda: SchedResourceList(flux_handle.instance.nodes()))


def _total(shares: list[tuple[int, int]]) -> ResourceSet:
    """A share is the cores and GPUs of one node."""
    return ResourceSet(
        sum(map(any, shares)), sum(cores for cores, _ in shares), sum(gpus for _, gpus in shares)
    )
