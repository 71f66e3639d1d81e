"""Which groups each node is in: by the configuration, or else by its provider's topology.

A topology is stored with the step, so a restart places jobs rightly before the provider answers.
"""

from collections.abc import Mapping

from headrace.config.groups import GroupIndex, Levels
from headrace.config.providers import UNNAMED
from headrace.core.ledger import Ledger, Node
from headrace.formats.tree import Tree
from headrace.model.resources.grouping import PROVIDER
from headrace.sched.scheduler import Scheduler


class NodeGroups:
    def __init__(
        self, ledger: Ledger, scheduler: Scheduler, configured: Levels, metadata: Mapping[str, Tree]
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._configured = GroupIndex(configured)
        self._topologies: dict[str, Levels] = dict(metadata.get("topologies", {}))  # by provider
        self._found = {name: GroupIndex(levels) for name, levels in self._topologies.items()}
        self._awaited: set[str] = set()
        self._declare()

    def of(self, node: Node) -> dict[str, str]:
        """By level. Two sites may use the same names, so a named provider's begin with its own."""
        rank, host = node.whole.rank, node.whole.host
        found = self._found.get(node.provider) if node.provider is not None else None
        prefix = f"{node.provider}:" if node.provider else ""
        names = found.groups_of(rank, host) if found else {}
        own = {level: prefix + name for level, name in names.items()}
        return own | self._configured.groups_of(rank, host)

    def with_provider(self, node: Node) -> dict[str, str]:
        provider = {} if node.provider is None else {PROVIDER: node.provider or UNNAMED}
        return provider | self.of(node)

    def set_topology(self, provider: str, levels: Levels | None) -> bool:
        """Returns False if nothing has changed. A site that fails to answer keeps what it had."""
        known = self._topologies.get(provider)
        if levels is None:
            self._awaited |= set() if known else {provider}
        elif (levels := levels or known or {}) == (known or {}) and provider not in self._awaited:
            return False
        else:
            self._awaited.discard(provider)
            self._found[provider] = GroupIndex(levels)
            self._topologies = self._topologies | {provider: levels}
            self._ledger.step.metadata["topologies"] = self._topologies
        self._declare()
        return True

    def _declare(self) -> None:
        sizes: dict[str, list[int]] = {}
        for index in (self._configured, *self._found.values()):
            for level, nodes in index.sizes().items():
                sizes.setdefault(level, []).extend(nodes)
        self.exist = bool(sizes)
        self._scheduler.declare_levels(sizes, complete=not self._awaited)
