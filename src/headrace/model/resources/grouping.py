"""How a job must lie among the groups of nodes: racks, switches, and at the top the providers."""

import math
from typing import Any, NamedTuple

from headrace.formats.text import plural
from headrace.model.jobspec.check import check_keys, expect, refuse

PROVIDER = "provider"  # the level that every instance has

Tier = tuple[str, int]  # a level, and how many of its groups share the job evenly


class Grouping(NamedTuple):
    tiers: tuple[Tier, ...] = ()  # the outermost first; each divides a share of the one before
    spread: str = ""  # the level of which it takes as many groups as it can
    span: bool = False  # whether it may have nodes of several providers
    beside: int = 0  # for a growth, the nodes that the job holds, with a bit for each rank
    grows: bool = False  # whether it should start where it has the most room to grow
    rejoins: bool = False  # whether one provider is worth more to it than a larger size

    @property
    def levels(self) -> list[str]:
        """Those that it names."""
        return [level for level, _ in self.tiers] + ([self.spread] if self.spread else [])

    @property
    def shares(self) -> int:
        """Into how many equal shares the tiers cut the job."""
        return math.prod(count for _, count in self.tiers)

    @property
    def is_split_at_will(self) -> bool:
        """Whether it lies on several providers only for want of one that can hold it."""
        return self.span and PROVIDER not in self.levels

    def divided_by(self, tiers: list[Tier]) -> "Grouping":
        """With the tiers that the jobspec's resources have."""
        for level, count in tiers:
            if count > 1 and (level, 1) in self.tiers:
                refuse(f"--same={level}", f"contradicts the shape's {level}={count}")
        # One provider is what a job gets anyway.
        added = [tier for tier in tiers if tier != (PROVIDER, 1)]
        span = (self.span or PROVIDER in dict(added)) and added == tiers
        return self._replace(tiers=tuple(dict.fromkeys((*self.tiers, *added))), span=span)

    def describe(self) -> str:
        """Such as "in one rack" or "in one row, in 3 racks". Empty without tiers."""
        counted = (f"one {name}" if n == 1 else groups_of(n, name) for name, n in self.tiers)
        return "in " + ", in ".join(counted) if self.tiers else ""


ANYWHERE = Grouping()


def groups_of(count: int, level: str) -> str:
    return f"{count} {level}es" if count != 1 and level.endswith("ch") else plural(count, level)


def read_grouping(table: Any) -> Grouping:
    place = "attributes.system.placement"
    check_keys(table, place, (), ("same", "spread", "span"))
    same, spread, span = table.get("same", []), table.get("spread", ""), table.get("span", False)
    expect(same, f"{place}.same", list)
    expect(spread, f"{place}.spread", str)
    expect(span, f"{place}.span", bool)
    for level in same:
        expect(level, f"{place}.same", str)
    if "" in (*same, table.get("spread")):
        refuse("--same" if "" in same else "--spread", "needs a level, such as rack")
    if spread in same:
        refuse(f"--spread={spread}", f"contradicts --same={spread}; give one of them")
    span = span or spread == PROVIDER
    if span and PROVIDER in same:
        refuse("--span", f"contradicts --same={PROVIDER}; give one of them")
    return Grouping((), spread, span).divided_by([(level, 1) for level in same])
