"""The table `[resources.groups]`: for each level above the node, its groups and their nodes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from headrace.formats import hostlist, idset
from headrace.model.resources.grouping import PROVIDER
from headrace.model.resources.shape import BUILT_IN_TYPES

Levels = Mapping[str, Mapping[str, str]]  # by level and group: a hostlist, or an idset of ranks


class GroupIndex:
    """Finds a node's groups. A node that is listed twice in a level belongs to the first group."""

    def __init__(self, levels: Levels) -> None:
        self._levels = {
            level: {node: name for name in reversed(list(groups)) for node in _nodes(groups[name])}
            for level, groups in levels.items()
        }

    def groups_of(self, rank: int, host: str) -> dict[str, str]:
        """A host's name may be listed without its domain."""
        keys = host, host.partition(".")[0], rank
        return {
            level: names[key]
            for level, names in self._levels.items()
            for key in reversed(keys)
            if key in names
        }

    def sizes(self) -> dict[str, list[int]]:
        """By level, how many nodes each group lists."""
        return {level: [*Counter(names.values()).values()] for level, names in self._levels.items()}


def levels_of(nodes: Iterable[tuple[int, Mapping[str, str]]]) -> dict[str, dict[str, str]]:
    """The table that gives each of these ranks its groups."""
    levels: dict[str, dict[str, list[int]]] = {}
    for rank, groups in nodes:
        for level, name in groups.items():
            levels.setdefault(level, {}).setdefault(name, []).append(rank)
    return {
        level: {name: idset.encode(ranks) for name, ranks in groups.items()}
        for level, groups in levels.items()
    }


def check_groups(levels: Levels, pools: Collection[str]) -> None:
    for level, groups in levels.items():
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,63}", level):
            raise ValueError(f"a level's name has small letters, digits and -, unlike {level!r}")
        if level in (*BUILT_IN_TYPES, PROVIDER, "rank", *pools):
            raise ValueError(f"groups.{level}: that name is taken; call the level something else")
        owners: dict[int | str, str] = {}
        for name, targets in groups.items():
            if not (re.fullmatch(r"[^\s,]+", name) and name.isprintable()):
                raise ValueError(f"a group's name is one word without a comma, unlike {name!r}")
            for node in _nodes(targets):
                if (other := owners.setdefault(node, name)) != name:
                    which = f"rank {node}" if isinstance(node, int) else node
                    raise ValueError(
                        f"groups.{level}: {which} is in both {other} and {name}; list it once"
                    )


def _nodes(targets: str) -> Collection[int | str]:
    if idset.resembles(targets):
        return idset.parse(targets, hostlist.MAX_EXPANDED)
    return hostlist.parse(targets)
