"""`flux.resource`: sets of resources, and those that are up, free, allocated and down."""

import json
from typing import Any

from headrace.cli.display.nodes import SCHEDULER_STATES
from headrace.cli.display.resource_sets import resources_in
from headrace.client.cluster import NodeInfo
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.refusals import Partial
from headrace.compat.flux.api.reply import Reply
from headrace.compat.flux.api.sets import Hostlist, IDset
from headrace.formats.tree import Tree
from headrace.model.resources import rset


class ResourceSet(Partial):
    def __init__(self, arg: rset.ResourceSet | Tree | str | None = None) -> None:
        """Takes R, or its JSON."""
        if isinstance(arg, str | dict):
            arg = rset.ResourceSet.from_dict(json.loads(arg) if isinstance(arg, str) else arg)
        self._set = arg or rset.ResourceSet(())
        nodes = self._set.nodes
        self.state: str | None = None
        self.nnodes = len(nodes)
        self.ncores = sum(len(node.cores) for node in nodes)
        self.ngpus = sum(len(node.gpus) for node in nodes)
        self.nodelist = Hostlist(node.host for node in nodes)
        self.ranks = IDset(node.rank for node in nodes)
        self.rlist = rset.describe(nodes).summary
        self.properties = ",".join(self._set.properties or ())
        self.starttime, self.expiration = self._set.starttime, self._set.expiration

    def to_dict(self) -> Tree:
        return self._set.to_dict()

    def encode(self) -> str:
        return json.dumps(self.to_dict())

    def dumps(self) -> str:
        return self.rlist

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResourceSet) and self._set.nodes == other._set.nodes

    def __hash__(self) -> int:
        return hash(self._set.nodes)

    __str__ = dumps


class SchedResourceList(Partial):
    def __init__(self, nodes: list[NodeInfo]) -> None:
        for state in SCHEDULER_STATES:
            found = ResourceSet(resources_in([state], nodes))
            found.state = state
            setattr(self, state, found)

    def __getitem__(self, state: str) -> Any:
        return vars(self)[state]


def resource_list(flux_handle: Flux) -> Reply[SchedResourceList]:
    return Reply(flux_handle, lambda: SchedResourceList(flux_handle.instance.nodes()))
