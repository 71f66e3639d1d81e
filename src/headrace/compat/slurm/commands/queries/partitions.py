"""Queues and nodes, in Slurm's terms."""

from typing import NamedTuple

from headrace.client.cluster import NodeInfo, QueueInfo
from headrace.client.instance import Instance
from headrace.formats import hostlist
from headrace.model.job.slurm_variables import DEFAULT_PARTITION

# By whether it takes jobs, and whether it starts them.
AVAILABILITY = {
    (True, True): "up",
    (True, False): "down",
    (False, True): "drain",
    (False, False): "inactive",
}
SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "idle": "idle", "down": "down"}
SHORT_STATES |= {"drained": "drain", "draining": "drng"}


class Partition(NamedTuple):
    queue: QueueInfo
    nodes: list[NodeInfo]

    @property
    def name(self) -> str:
        return self.queue.name or DEFAULT_PARTITION

    @property
    def is_default(self) -> bool:
        return self.queue.default or not self.queue.name

    @property
    def availability(self) -> str:
        return AVAILABILITY[self.queue.enabled, self.queue.started]


def partitions_of(instance: Instance) -> list[Partition]:
    nodes = instance.nodes()
    return [
        Partition(queue, [node for node in nodes if not queue.name or queue.name in node.queues])
        for queue in instance.queues()
    ]


def state_of(node: NodeInfo) -> str:
    if node.drained:
        return "draining" if node.jobs else "drained"
    if not node.online:
        return "down"
    return "idle" if not node.jobs else "mixed" if node.free_cores else "allocated"


def used_cores(node: NodeInfo) -> int:
    return node.ncores - len(node.free_cores) if node.jobs else 0


def gres_of(node: NodeInfo) -> str:
    return f"gpu:{node.ngpus}" if node.ngpus else "(null)"


def names_of(nodes: list[NodeInfo]) -> str:
    return hostlist.encode([node.host for node in nodes])
