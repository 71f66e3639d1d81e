"""R, a concrete set of resources (RFC 20)."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from operator import index, itemgetter
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import hostlist, idset
from headrace.formats.tree import Tree
from headrace.model.resources.amount import UNITS, Amount, Claim, SharedGpu, amount_of
from headrace.model.resources.gpus import WHOLE, Shares, as_number, by_gpu

Pools = tuple[tuple[str, int], ...]  # the units of each, by name


class NodeShare(NamedTuple):
    """The cores and GPUs of one node, by their logical ids."""

    rank: int
    host: str
    cores: tuple[int, ...]
    gpus: tuple[int, ...] = ()
    memory: int = 0  # bytes
    gpu_shares: Shares = ()  # of those among `gpus` that it does not have whole

    @property
    def whole_gpus(self) -> tuple[int, ...]:
        if not self.gpu_shares:
            return self.gpus
        shared = dict(self.gpu_shares)
        return tuple(gpu for gpu in self.gpus if gpu not in shared)

    @property
    def ngpus(self) -> float:
        return as_number(len(self.whole_gpus) * WHOLE + sum(part for _, part in self.gpu_shares))

    @property
    def amount(self) -> Amount:
        """Without its shares of GPUs, which are places of their own."""
        gpus = self.whole_gpus if self.gpu_shares else self.gpus
        return amount_of(len(self.cores), len(gpus), self.memory)


def claim_of_shares(rank: int, shares: Shares) -> Claim:
    return {SharedGpu(rank, gpu): UNITS.of(part) for gpu, part in by_gpu(shares).items()}


def whole_node(rank: int, host: str, ncores: int, ngpus: int = 0, memory: int = 0) -> NodeShare:
    return NodeShare(rank, host, tuple(range(ncores)), tuple(range(ngpus)), memory)


def merge_shares(shares: Iterable[NodeShare]) -> tuple[NodeShare, ...]:
    """One for each node, by ascending rank."""
    merged = []
    for (rank, host), group in groupby(sorted(shares), itemgetter(0, 1)):
        first, *others = parts = list(group)
        if others:
            cores = tuple(sorted(core for part in parts for core in part.cores))
            gpus = tuple(sorted({gpu for part in parts for gpu in part.gpus}))
            shared = tuple(share for part in parts for share in part.gpu_shares)
            first = NodeShare(rank, host, cores, gpus, sum(part.memory for part in parts), shared)
        merged.append(first)
    return tuple(merged)


def without_cores(shares: Iterable[NodeShare]) -> tuple[NodeShare, ...]:
    return tuple(share._replace(cores=()) for share in shares)


def split_share(share: NodeShare, cores: int) -> tuple[NodeShare, NodeShare]:
    """Splits off the highest `cores`, with GPUs and memory in proportion. The rest comes first."""
    rank, host, all_cores, _, memory, shared = share
    kept, whole = len(all_cores) - cores, share.whole_gpus
    rest, cut, apart = (n * kept // len(all_cores) for n in (memory, len(whole), len(shared)))

    def half(cores: tuple[int, ...], gpus: Iterable[int], memory: int, own: Shares) -> NodeShare:
        return NodeShare(rank, host, cores, tuple(sorted({*gpus, *dict(own)})), memory, own)

    return (
        half(all_cores[:kept], whole[:cut], rest, shared[:apart]),
        half(all_cores[kept:], whole[cut:], memory - rest, shared[apart:]),
    )


class SlotShare(NamedTuple):
    """What the slots of one label have on one node."""

    label: str
    rank: int
    number: int
    cores: tuple[int, ...]
    gpus: tuple[int, ...]


class ResourceSet(NamedTuple):
    nodes: tuple[NodeShare, ...]  # by ascending rank
    nslots: int | None = None
    starttime: float = 0.0
    expiration: float = 0.0
    properties: dict[str, str] | None = None
    scheduling: Tree | None = None  # the scheduler's own; carried untouched
    pools: Pools = ()
    slots: tuple[SlotShare, ...] = ()  # only where there are several kinds

    @classmethod
    def of(cls, shares: Iterable[NodeShare]) -> "ResourceSet":
        return cls(merge_shares(shares))

    @property
    def claim(self) -> Claim:
        claim: Claim = {}
        for node in self.nodes:
            claim[node.rank] = node.amount
            if node.gpu_shares:
                claim |= claim_of_shares(node.rank, node.gpu_shares)
        for name, units in self.pools:
            claim[name] = UNITS.of(units)
        return claim

    def plus(self, more: "ResourceSet") -> "ResourceSet":
        properties = dict(self.properties or {})
        for name, ranks in (more.properties or {}).items():
            properties[name] = idset.encode(
                idset.parse(properties.get(name, "")) + idset.parse(ranks)
            )
        nodes, slots = (
            merge_shares((*self.nodes, *more.nodes)),
            (self.nslots or 0) + (more.nslots or 0),
        )
        return self._replace(nodes=nodes, nslots=slots, properties=properties or None)

    def to_dict(self) -> Tree:
        names = describe(self.nodes)
        execution = {
            "R_lite": [
                {"rank": ranks, "children": {"core": cores, **({"gpu": gpus} if gpus else {})}}
                | ({"memory": memory} if memory else {})
                | ({"gpu_shares": [[gpu, as_number(n)] for gpu, n in shared]} if shared else {})
                for ranks, cores, gpus, memory, shared in names.groups
            ],
            "starttime": self.starttime,
            "expiration": self.expiration,
            "nodelist": [names.nodelist],
        }
        if self.nslots is not None:
            execution["nslots"] = self.nslots
        if self.properties:
            execution["properties"] = self.properties
        if self.pools:
            execution["pools"] = dict(self.pools)
        if self.slots:
            execution["slots"] = [
                {"label": label, "rank": rank, "count": number}
                | {"core": idset.encode(cores), "gpu": idset.encode(gpus)}
                for label, rank, number, cores, gpus in self.slots
            ]
        document: Tree = {"version": 1, "execution": execution}
        if self.scheduling is not None:
            document["scheduling"] = self.scheduling
        return document

    @classmethod
    def from_dict(cls, document: Any) -> "ResourceSet":
        try:
            if document["version"] != 1:
                raise FormatError(f"R: version must be 1, not {document['version']!r}")
            execution = document["execution"]
            return cls(
                _read_nodes(execution),
                execution.get("nslots"),
                float(execution.get("starttime", 0)),
                float(execution.get("expiration", 0)),
                execution.get("properties"),
                document.get("scheduling"),
                tuple(execution["pools"].items()) if "pools" in execution else (),
                tuple(map(_read_slots, execution["slots"])) if "slots" in execution else (),
            )
        except FormatError:
            raise
        except KeyError as error:
            raise FormatError(f"R: {error.args[0]} is missing") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise FormatError(f"R: a value has the wrong type ({error})") from None


def sorted_pools(units: Mapping[str, int]) -> Pools:
    return tuple(sorted(units.items()))


def expiration_of(starttime: float, duration: float) -> float:
    """A duration of 0 is no limit, and so is an expiration of 0."""
    return round(starttime + duration, 6) if duration else 0.0


# Ranks, cores and GPUs, each an idset, and then memory and shares of GPUs.
Groups = tuple[tuple[str, str, str, int, Shares], ...]
_Holding = tuple[tuple[int, ...], tuple[int, ...], int, Shares]


class Description(NamedTuple):
    groups: Groups
    ranks: str
    nodelist: str
    ncores: int
    summary: str  # such as rank[0-1]/core[0-3]


@lru_cache(maxsize=1024)  # an ensemble is given the same few sets again and again
def describe(nodes: tuple[NodeShare, ...]) -> Description:
    alike: dict[_Holding, list[int]] = {}
    for node in nodes:
        alike.setdefault(node[2:], []).append(node.rank)
    groups = tuple(
        (idset.encode(ranks), idset.encode(cores), idset.encode(gpus), memory, shared)
        for (cores, gpus, memory, shared), ranks in alike.items()
    )
    summary = " ".join(
        f"rank{idset.bracketed(ranks)}/core{idset.bracketed(cores)}"
        + (f",gpu{idset.bracketed(gpus)}" if gpus else "")
        for ranks, cores, gpus, *_ in groups
    )
    return Description(
        groups,
        idset.encode(node.rank for node in nodes),
        hostlist.encode([node.host for node in nodes]),
        sum(len(node.cores) for node in nodes),
        summary,
    )


def _read_slots(entry: Tree) -> SlotShare:
    cores, gpus = (tuple(idset.parse(entry[kind])) for kind in ("core", "gpu"))
    return SlotShare(entry["label"], entry["rank"], entry["count"], cores, gpus)


def _read_shares(pairs: Iterable[tuple[int, float]]) -> Shares:
    return tuple((index(gpu), round(float(part) * WHOLE)) for gpu, part in pairs)


def _read_nodes(execution: Tree) -> tuple[NodeShare, ...]:
    groups = tuple(
        (entry["rank"], units["core"], units.get("gpu", ""), index(entry.get("memory", 0)), shared)
        for entry in execution["R_lite"]
        for units, shared in [(entry["children"], _read_shares(entry.get("gpu_shares", ())))]
    )
    return _expand(groups, tuple(execution["nodelist"]))


@lru_cache(maxsize=1024)
def _expand(groups: Groups, nodelist: tuple[str, ...]) -> tuple[NodeShare, ...]:
    children: dict[int, _Holding] = {}
    for ranks, cores, gpus, memory, shared in groups:
        units = tuple(idset.parse(cores)), tuple(idset.parse(gpus)), memory, shared
        for rank in idset.parse(ranks):
            if rank in children:
                raise FormatError(f"R: rank {rank} is in R_lite twice")
            children[rank] = units
    hosts = [host for entry in nodelist for host in hostlist.parse(entry)]
    if len(hosts) != len(children):
        raise FormatError(f"R: nodelist has {len(hosts)} hosts for {len(children)} ranks")
    return tuple(
        NodeShare(rank, host, *children[rank])
        for rank, host in zip(sorted(children), hosts, strict=True)
    )
