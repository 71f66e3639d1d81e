"""Whether a request that does not fit today's nodes may fit nodes that come later."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial

from headrace.config.providers import UNNAMED
from headrace.formats import duration
from headrace.formats.count import Count
from headrace.formats.text import plural
from headrace.model.resources.amount import Amount, amount_of
from headrace.model.resources.grouping import PROVIDER, groups_of
from headrace.model.resources.shape import Part, Shape
from headrace.sched.inventory import Inventory
from headrace.sched.offer import Offer


class Prospects:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._offers: Sequence[Offer] = ()
        self.declare_levels({}, complete=True)
        self.expect(grows=False, outlasts_nodes=False)

    def expect(self, grows: bool, outlasts_nodes: bool) -> None:
        self._grows = grows  # nodes may be added while the instance runs
        self._outlasts_nodes = outlasts_nodes  # it lives on when its nodes end, and may get others

    def declare_levels(self, sizes: Mapping[str, Sequence[int]], complete: bool) -> None:
        """The nodes that each group may have. Unless `complete`, a provider may bring others."""
        self._group_sizes, self._levels_complete = sizes, complete

    def set_offers(self, offers: Sequence[Offer]) -> None:
        """With any, an instance that grows denies what none of them could run."""
        self._offers = offers

    def node_sizes(self, requirement: str) -> list[Amount]:
        """Of the nodes that meet it, and of those that could be ordered, as far as is known."""
        ordered = (o for o in self._offers if o.order_nodes and o.meets(requirement) is not False)
        known = (amount_of(*(n or 0 for n in o.counts)) for o in ordered if o.counts[0])
        return [*self._inventory.sizes(requirement), *known]

    def why_never(self, shape: Shape, seconds: float, now: float, queued: bool) -> str | None:
        inventory = self._inventory
        if reason := inventory.lack_of_pools(shape) or self.lack_of_levels(shape):
            return reason
        awaits_groups = shape.grouping.tiers and self._grows and not inventory.could_fit(shape)
        if awaits_groups and (reason := self._lack_of_large_groups(shape)):
            return reason
        in_time = inventory.lasting(now, seconds)
        if self._grows and self._offers:
            return None if inventory.could_fit(shape, in_time) else self._why_none(shape, seconds)
        if self._grows or (self._outlasts_nodes and (queued or not inventory.specs)):
            return None
        reason = inventory.why_never(shape)
        if reason or self._outlasts_nodes or inventory.could_fit(shape, in_time):
            return reason
        left = duration.encode(max(0, inventory.last_end() - now))
        if not seconds:
            return f"the instance ends in {left}, which is too soon to start anything"
        return f"it needs {duration.encode(seconds)}, and the instance ends in {left}"

    def lack_of_levels(self, shape: Shape) -> str | None:
        for level in shape.grouping.levels if self._levels_complete else ():
            if level != PROVIDER and level not in self._group_sizes:
                known = ", ".join((*self._group_sizes, PROVIDER))
                return (
                    f"this instance has no {level!r} that holds nodes, only {known}; "
                    "[resources.groups] in its configuration adds levels"
                )
        return None

    def _lack_of_large_groups(self, shape: Shape) -> str | None:
        """Whichever of a group's nodes may come."""
        groups = 1
        for level, count in shape.grouping.tiers if self._levels_complete else ():
            groups *= count
            each = max(shape.least.nodes // groups, 1)
            sizes = self._group_sizes.get(level, [each] * len(self._offers))
            if (enough := sum(size >= each for size in sizes)) < groups:
                need = f"{groups_of(groups, level)} of {plural(each, 'node')}"
                return f"it needs {need}, and the instance can have {enough} of that size"
        return None

    def _why_none(self, shape: Shape, seconds: float) -> str | None:
        reason = self._why_none_alone(shape, seconds)
        if not (reason and self._offers[1:]):
            return reason
        if not self._could_share(shape, seconds):
            return f"{reason}; nor could they share it" if shape.grouping.span else reason
        return None if shape.grouping.span else f"{reason}; --span lets it be split"

    def _could_share(self, shape: Shape, seconds: float) -> bool:
        """Whether the providers together could hold each of its parts."""
        for part in shape.smallest.parts:

            def lacks(offer: Offer, size: int, part: Part = part) -> bool:
                share = Shape((part.sized(Count(size, size)),), requirement=shape.requirement)
                return bool(self._why_not(offer, share, seconds))

            sizes = range(1, part.size.minimum + 1)
            most = (bisect_left(sizes, True, key=partial(lacks, offer)) for offer in self._offers)
            if sum(most) < part.size.minimum:
                return False
        return True

    def _why_none_alone(self, shape: Shape, seconds: float) -> str | None:
        names_by_reason: dict[str, list[str]] = {}
        for offer in self._offers:
            if not (reason := self._why_not(offer, shape, seconds)):
                return None
            names_by_reason.setdefault(reason, []).append(offer.name or UNNAMED)
        if len(names_by_reason) == 1:
            return reason
        parts = (f"with {' or '.join(names)}, {text}" for text, names in names_by_reason.items())
        return "no provider could run it: " + "; ".join(parts)

    def _why_not(self, offer: Offer, shape: Shape, seconds: float) -> str | None:
        own = [spec for spec in self._inventory.specs.values() if spec.provider == offer.name]
        if offer.order_nodes or len(own) < (offer.most_nodes or 1):
            return offer.why_never(shape, seconds)
        complete = Inventory(self._inventory.pools)  # all its nodes have been seen
        for spec in own:
            complete.define(spec.whole.rank, spec)
        return complete.why_never(shape)


def for_each_request(reasons: Sequence[str | None]) -> str:
    """Why none of a job's equivalent requests can ever run. Only the first few are named."""
    others = (f"; as alternative {n}, {text}" for n, text in enumerate(reasons[1:4], 1))
    return f"{reasons[0]}{''.join(others)}"
