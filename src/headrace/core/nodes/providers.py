"""What the core knows of the providers: what each could supply, and how each is doing.

The configuration says what a node is like until one has been seen. From then on the largest that
was seen counts, which is stored with the step.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from headrace.core.ledger import Ledger
from headrace.formats.tree import Tree
from headrace.model.resources.amount import amount_of, counts_of, greater
from headrace.sched.interface import NodeSpec
from headrace.sched.offer import Offer
from headrace.sched.scheduler import Scheduler


class ProviderStatus(NamedTuple):
    problem: str | None = None
    queued: int = 0  # allocations
    stalled: bool = False  # it fails or is slow, so others are asked for its share too


class Providers:
    def __init__(
        self,
        ledger: Ledger,
        scheduler: Scheduler,
        configured_properties: Collection[str],
        metadata: Mapping[str, Tree],
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._configured_properties = configured_properties
        self._declared: dict[str, Offer] = {}
        # Version 0.1 had one provider, and stored its sample alone.
        single = {"": metadata["sample"]} if metadata.get("sample") else {}
        self._samples: dict[str, Tree] = dict(metadata.get("samples", single))
        self.offers: list[Offer] = []  # in the order of preference
        self.status: dict[str, ProviderStatus] = {}

    def declare(self, offers: Sequence[Offer]) -> None:
        self._declared = {offer.name: offer for offer in offers}
        self.status = dict.fromkeys(self._declared, ProviderStatus())
        self._update_offers()

    def take_sample(self, spec: NodeSpec) -> None:
        offer = self._declared.get(spec.provider) if spec.provider is not None else None
        if not (offer and offer.alike):
            return
        old = self._samples.get(offer.name, {})
        size = greater(spec.whole.amount, amount_of(*old.get("size", ())))
        new: Tree = {
            "size": list(counts_of(size)),
            "sockets": max(list(spec.sockets), old.get("sockets", []), key=sum),
            "properties": sorted(spec.properties.union(old.get("properties", ()))),
        }
        if spec.gpus:
            new["gpu_memory"] = max(old.get("gpu_memory", 0), *(gpu.memory for gpu in spec.gpus))
        if new != old:
            self._store(self._samples | {offer.name: new})

    def forget_samples(self) -> None:
        """A new configuration may bring other nodes."""
        if self._samples:
            self._store({})

    def _store(self, samples: dict[str, Tree]) -> None:
        self._ledger.step.metadata["samples"] = self._samples = samples
        self._update_offers()

    def _update_offers(self) -> None:
        self.offers = list(map(self._informed, self._declared.values()))
        self._scheduler.set_offers(self.offers)

    def _informed(self, offer: Offer) -> Offer:
        sample = self._samples.get(offer.name, {})
        named = {name: name == offer.name for name in self._declared}
        possible = dict.fromkeys((*sample.get("properties", ()), *self._configured_properties))
        offer = replace(offer, properties=possible | named)
        if not sample:  # only the models of GPUs bring properties that are not configured
            return replace(offer, unlisted=False) if offer.gpus == 0 else offer
        return replace(
            offer,
            counts=counts_of(amount_of(*sample["size"])),
            sockets=tuple(sample.get("sockets", ())) or None,
            gpu_memory=sample.get("gpu_memory"),
            unlisted=False if "properties" in sample else None,
        )
