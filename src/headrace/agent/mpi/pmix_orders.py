"""What the agent and the process that serves PMIx for it must agree on."""

from typing import NamedTuple

SERVER_NAME = "headrace-host"
PMI_FD, LISTENER_FD = 3, 4


class Orders(NamedTuple):
    namespace: str
    host: str
    node_index: int
    nnodes: int
    directory: str
    ranks: list[int]  # of this node's tasks
