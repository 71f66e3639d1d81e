"""Picks cores and GPUs by id. Each is free or held by exactly one grant, or is a shared GPU."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from operator import attrgetter

from headrace.formats import idset
from headrace.formats.tree import Tree
from headrace.model.resources.amount import MEMORY, Amount
from headrace.model.resources.gpus import WHOLE, Shares, by_gpu
from headrace.model.resources.numa import by_domain
from headrace.model.resources.rset import NodeShare, ResourceSet, SlotShare
from headrace.model.resources.shape import Shape
from headrace.sched.fitting import Fit, Piece, take_sockets
from headrace.sched.interface import NodeSpec


class PoolNode:
    __slots__ = ("free_cores", "free_gpus", "left", "spec")

    def __init__(self, spec: NodeSpec) -> None:
        self.spec = spec
        self.free_cores = list(spec.whole.cores)  # both ascending
        self.free_gpus = list(spec.whole.whole_gpus)
        self.left = by_gpu(spec.whole.gpu_shares)  # of each GPU that is shared

    def free_ids(self) -> NodeShare:
        left = tuple(sorted((gpu, part) for gpu, part in self.left.items() if part))
        gpus = tuple(sorted((*self.free_gpus, *dict(left))))
        return self.spec.whole._replace(cores=tuple(self.free_cores), gpus=gpus, gpu_shares=left)

    def held_whole(self) -> set[int]:
        return set(self.spec.whole.gpus).difference(self.free_gpus, self.left)

    def free_by_socket(self) -> list[list[int]]:
        free = self.free_cores
        cuts = [bisect_left(free, edge) for edge in accumulate(self.spec.sockets[:-1])]
        return [free[first:stop] for first, stop in pairwise([0, *cuts, len(free)])]

    def pick(self, piece: Piece) -> SlotShare:
        slot, number = piece.slot, piece.number
        if self.spec.numa.cores and not piece.exclusive:
            cores, gpus = self._pick_by_domain(piece)
        else:
            lowest = self.free_cores[: number * slot.cores]
            cores = self._pick_by_socket(piece) if slot.sockets else tuple(lowest)
            gpus = tuple(self.free_gpus[: number * slot.gpus])
        self.take(cores, gpus, piece.gpu_shares)
        gpus = gpus or tuple(sorted(dict(piece.gpu_shares)))
        return SlotShare(slot.label, piece.rank, number * slot.splits, cores, gpus)

    def take(self, cores: Sequence[int], gpus: Sequence[int], shares: Shares = ()) -> None:
        for gpu, part in shares:
            self.left[gpu] = self.left.get(gpu, WHOLE) - part
            gpus = (*gpus, gpu)
        for free, units in ((self.free_cores, cores), (self.free_gpus, gpus)):
            if free[: len(units)] == list(units):
                del free[: len(units)]
            else:
                free[:] = sorted(set(free).difference(units))

    def give_back(self, share: NodeShare) -> None:
        gpus = share.whole_gpus
        for gpu, part in share.gpu_shares:
            self.left[gpu] += part
            if self.left[gpu] == WHOLE:
                del self.left[gpu]
                gpus += (gpu,)
        for free, units in ((self.free_cores, share.cores), (self.free_gpus, gpus)):
            free += units
            free.sort()

    def _pick_by_domain(self, piece: Piece) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """All slots from one NUMA domain if any has room, and else each from the best for it."""
        slot, numa = piece.slot, self.spec.numa
        domains = *numa.cores, *numa.gpus
        bound = self._pick_by_socket(piece) if slot.sockets else None
        cores = by_domain(bound or self.free_cores, numa.cores, domains)
        gpus = by_domain(self.free_gpus, numa.gpus, domains)
        ncores, ngpus, times = slot.cores * piece.number, slot.gpus * piece.number, 1
        homes = [numa.gpus[gpu] for gpu, _ in piece.gpu_shares]  # the plan has chosen those GPUs
        if homes or not any(len(cores[d]) >= ncores and len(gpus[d]) >= ngpus for d in cores):
            ncores, ngpus, times = slot.cores, slot.gpus, piece.number

        def lack(domain: int) -> tuple[int, int, int]:
            # A slot without GPUs leaves the cores beside free GPUs for last.
            near = len(gpus[domain])
            return -min(near, ngpus), -min(len(cores[domain]), ncores), 0 if ngpus else near

        taken_cores, taken_gpus = list[int](), list[int]()
        for index in range(times):
            order = sorted(cores, key=lack)
            if homes:
                order.sort(key=homes[index].__ne__)
            taken_cores += _draw([cores[domain] for domain in order], ncores)
            taken_gpus += _draw([gpus[domain] for domain in order], ngpus)
        return tuple(sorted(taken_cores)), tuple(sorted(taken_gpus))

    def _pick_by_socket(self, piece: Piece) -> tuple[int, ...]:
        sockets, cores = self.free_by_socket(), []
        counts, each = list(map(len, sockets)), piece.slot.cores // piece.slot.sockets
        for _ in range(piece.number):
            for index in take_sockets(counts, piece.slot) or ():
                cores += sockets[index][:each]
                del sockets[index][:each]
        return tuple(sorted(cores))


class Pool:
    def __init__(self) -> None:
        self.nodes: dict[int, PoolNode] = {}

    def free_sockets(self, rank: int, free: Amount) -> list[int]:
        return list(map(len, self.nodes[rank].free_by_socket()))

    def held_whole(self, rank: int) -> set[int]:
        return self.nodes[rank].held_whole()

    def has_gpus_for(self, found: Fit) -> bool:
        """False if it shares a GPU that the plan counts as free, and that is lent to a job."""
        sharing = (piece for piece in found.pieces if piece.gpu_shares)
        return all(self.held_whole(p.rank).isdisjoint(dict(p.gpu_shares)) for p in sharing)

    def take(self, shares: Iterable[NodeShare]) -> None:
        for share in shares:
            self.nodes[share.rank].take(share.cores, share.gpus, share.gpu_shares)

    def give_back(self, shares: Iterable[NodeShare]) -> None:
        for share in shares:
            self.nodes[share.rank].give_back(share)

    def pick(
        self,
        shape: Shape,
        found: Fit,
        starttime: float = 0.0,
        expiration: float = 0.0,
        scheduling: Tree | None = None,
    ) -> ResourceSet:
        """Takes the cores and GPUs that make up the fit. The other values go into R."""
        shares, slots = [], list[SlotShare]()
        in_order = sorted(found.pieces, key=lambda piece: (piece.rank, not piece.slot.sockets))
        for rank, group in groupby(in_order, attrgetter("rank")):
            node, pieces = self.nodes[rank], list(group)
            picked, whole = [node.pick(piece) for piece in pieces], node.spec.whole
            slots += picked
            cores, gpus, shared = picked[0].cores, picked[0].gpus, pieces[0].gpu_shares
            if pieces[0].exclusive:
                cores, gpus, shared = whole.cores, whole.gpus, whole.gpu_shares
                node.take(node.free_cores, node.free_gpus, shared)
            elif picked[1:]:
                cores = tuple(sorted(core for share in picked for core in share.cores))
                gpus = tuple(sorted(gpu for share in picked for gpu in share.gpus))
            memory = MEMORY.count(found.claim[rank])
            shares.append(NodeShare(rank, whole.host, cores, gpus, memory, shared))
        return ResourceSet(
            tuple(shares),
            sum(share.number for share in slots if share.label),
            starttime,
            expiration,
            self.properties_of(shares),
            scheduling,
            shape.pools,
            tuple(slots) if len(shape.slots) > 1 else (),
        )

    def properties_of(self, shares: Iterable[NodeShare]) -> dict[str, str] | None:
        ranks: dict[str, list[int]] = {}
        for share in shares:
            for name in self.nodes[share.rank].spec.properties:
                ranks.setdefault(name, []).append(share.rank)
        return {name: idset.encode(ranks[name]) for name in sorted(ranks)} or None

    def check(self, held: list[NodeShare]) -> None:
        found = _ids_in([*held, *(node.free_ids() for node in self.nodes.values())])
        whole = _ids_in(node.spec.whole for node in self.nodes.values())
        assert found == whole, "each core and GPU must be free, or held by exactly one job"
        for node in self.nodes.values():
            assert all(0 <= part < WHOLE for part in node.left.values()), "a GPU is overcommitted"


def _draw(piles: list[list[int]], count: int) -> list[int]:
    """Takes so many from the fronts of the piles, in turn."""
    drawn: list[int] = []
    for pile in piles:
        wanted = count - len(drawn)
        drawn += pile[:wanted]
        del pile[:wanted]
    return drawn


def _ids_in(shares: Iterable[NodeShare]) -> Counter[tuple[int, str, int]]:
    ids: Counter[tuple[int, str, int]] = Counter()
    for share in shares:
        ids.update((share.rank, "core", core) for core in share.cores)
        for gpu, part in (*((gpu, WHOLE) for gpu in share.whole_gpus), *share.gpu_shares):
            ids[share.rank, "gpu", gpu] += part
    return ids
