"""Whether a request that does not fit today's nodes may fit nodes that come later."""

from collections.abc import Sequence

from headrace.config.providers import UNNAMED
from headrace.formats import duration
from headrace.model.resources.shape import Shape
from headrace.sched.inventory import Inventory
from headrace.sched.offer import Offer


class Prospects:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._offers: Sequence[Offer] = ()
        self.expect(grows=False, outlasts_nodes=False)

    def expect(self, grows: bool, outlasts_nodes: bool) -> None:
        self._grows = grows  # nodes may be added while the instance runs
        self._outlasts_nodes = outlasts_nodes  # it lives on when its nodes end, and may get others

    def set_offers(self, offers: Sequence[Offer]) -> None:
        """With any, an instance that grows denies what none of them could run."""
        self._offers = offers

    def why_never(self, shape: Shape, seconds: float, now: float, queued: bool) -> str | None:
        inventory = self._inventory
        if reason := inventory.lack_of_pools(shape):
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
        need = duration.encode(seconds) if seconds else "time"
        return f"it needs {need}, and the instance ends in {left}"

    def _why_none(self, shape: Shape, seconds: float) -> str | None:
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
