"""Finds nodes for a shape among free resources. It deals in amounts; the pool picks the ids."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from headrace.model.resources.amount import (
    MEMORY,
    NOTHING,
    UNITS,
    Amount,
    Claim,
    add_to,
    covering,
    times_within,
)
from headrace.model.resources.gpus import ShareRequest, Shares, partial_gpus
from headrace.model.resources.rset import claim_of_shares
from headrace.model.resources.shape import Part, Shape, Slot
from headrace.sched.free import FreeResources, ranks_in
from headrace.sched.gpu_packing import nodes_for, pack

# Given a rank and its free amount: the free cores in each socket, as far as that is known.
FreeSockets = Callable[[int, Amount], Sequence[int]]


class Piece(NamedTuple):
    """So many slots of one kind on one node."""

    rank: int
    slot: Slot
    number: int
    exclusive: bool
    gpu_shares: Shares = ()


class Fit(NamedTuple):
    claim: Claim
    pieces: list[Piece]


def fit(
    free: FreeResources, shape: Shape, nodes: int, sockets: FreeSockets, prefer: int = 0
) -> Fit | None:
    """The largest allowed size on the lowest ranks among `nodes`, those of `prefer` first."""
    if shape.least.cores > free.cores:
        return None
    claim: Claim = {name: UNITS.of(units) for name, units in shape.pools}
    if claim and not free.holds(claim):
        return None
    pieces: list[Piece] = []
    several = len(shape.parts) > 1
    for part in sorted(shape.parts, key=_hardest_first) if several else shape.parts:
        find = _on_nodes if part.nodes else _anywhere
        if not (found := find(free, part, nodes, sockets, prefer)):
            return None
        if shape.share:
            found = [_with_shares(piece, free, shape.share) for piece in found]
        pieces += found
        taken = _claim_of(found, free)
        if several:
            free = free.copy()
            free.add(taken, -1)
            # Two parts that name nodes never share one, and sockets are counted only once.
            if part.nodes or part.slots[0].sockets:
                nodes &= ~sum(1 << rank for rank in {piece.rank for piece in found})
        add_to(claim, taken)
    return Fit(claim, pieces)


def capacities(free: FreeResources, part: Part, nodes: int) -> list[tuple[int, int]]:
    """How many of the part's nodes or slots each of some nodes may hold, and those nodes."""
    if part.slots[0].share:
        return _capacities_for_shares(free, part, nodes)
    if part.nodes:
        usable = sum(map(free.classes.__getitem__, covering(free.classes, _need(part.slots))))
        usable &= nodes & free.idle if part.exclusive else nodes
        return [(1, usable)] if usable else []
    need = part.slots[0].amount
    alike: dict[int, int] = {}
    for amount in covering(free.classes, need):
        each = times_within(amount, need)
        alike[each] = alike.get(each, 0) | free.classes[amount]
    return [(each, usable) for each, members in alike.items() if (usable := members & nodes)]


def _capacities_for_shares(free: FreeResources, part: Part, nodes: int) -> list[tuple[int, int]]:
    (slot,) = part.slots
    assert slot.share
    nodes &= sum(nodes_for(free, slot.share))
    bare = part._replace(slots=(slot._replace(share=None),))
    alike: dict[int, int] = {}
    for most, members in capacities(free, bare, nodes):
        each = slot.number.minimum if part.nodes else 1
        for rank in ranks_in(members):
            if units := _count(pack(free, rank, slot.share), most * each) // each:
                alike[units] = alike.get(units, 0) | 1 << rank
    return list(alike.items())


def take_sockets(free: list[int], slot: Slot) -> list[int] | None:
    """Takes one slot's cores out of the emptiest sockets, and returns which those are."""
    each = slot.cores // slot.sockets
    chosen = sorted(range(len(free)), key=lambda index: -free[index])[: slot.sockets]
    if len(chosen) < slot.sockets or free[chosen[-1]] < each:
        return None
    for index in chosen:
        free[index] -= each
    return sorted(chosen)


def _hardest_first(part: Part) -> tuple[int, ...]:
    return not part.nodes, not any(slot.sockets for slot in part.slots), -_need(part.slots)


def _anywhere(
    free: FreeResources, part: Part, nodes: int, sockets: FreeSockets, prefer: int
) -> list[Piece]:
    (slot,) = part.slots
    usable = total = 0
    for amount in covering(free.classes, slot.amount):
        usable |= (members := free.classes[amount])
        if total < slot.number.minimum:
            total += times_within(amount, slot.amount) * (members & nodes).bit_count()
    if total < slot.number.minimum:
        return []
    room, total = [], 0
    for rank in _in_order(free, slot, usable & nodes, prefer):
        if each := _slots_on(free, rank, slot, sockets):
            room.append((rank, each))
            if (total := total + each) >= slot.number.maximum:
                break
    wanted, pieces = slot.number.largest_within(total), []
    for rank, each in room:
        if wanted > 0:
            pieces.append(Piece(rank, slot, min(each, wanted), False))
            wanted -= each
    return pieces


def _on_nodes(
    free: FreeResources, part: Part, nodes: int, sockets: FreeSockets, prefer: int
) -> list[Piece]:
    assert part.nodes
    if part.exclusive and (nodes := nodes & free.idle).bit_count() < part.nodes.minimum:
        return []
    first, *others = part.slots
    need = _need(part.slots)  # a job that overlaps others needs nothing, so any node will do
    usable = sum(map(free.classes.__getitem__, covering(free.classes, need))) if need else nodes
    if (usable := usable & nodes).bit_count() < part.nodes.minimum:
        return []
    ranks = _in_order(free, first, usable, prefer)
    if first.share:
        ranks = (r for r in ranks if _slots_on(free, r, first, sockets) >= first.number.minimum)
    if any(slot.sockets for slot in part.slots):
        ranks = (rank for rank in ranks if _sockets_suffice(sockets(rank, free[rank]), part.slots))
    chosen = list(islice(ranks, part.nodes.maximum))
    del chosen[part.nodes.largest_within(len(chosen)) :]
    number = first.number.minimum
    if chosen and not others and not first.number.fixed:
        number = first.number.largest_within(
            min(_slots_on(free, r, first, sockets) for r in chosen)
        )
    numbers = [(first, number), *((slot, slot.number.minimum) for slot in others)]
    return [Piece(rank, slot, n, part.exclusive) for rank in chosen for slot, n in numbers]


def _in_order(free: FreeResources, slot: Slot, usable: int, prefer: int) -> Iterator[int]:
    if slot.share:
        sets = (usable & nodes for nodes in nodes_for(free, slot.share))
        return (r for some in sets for half in (prefer, ~prefer) for r in ranks_in(some & half))
    return chain(ranks_in(usable & prefer), ranks_in(usable & ~prefer))


def _slots_on(free: FreeResources, rank: int, slot: Slot, sockets: FreeSockets) -> int:
    most = times_within(free[rank], slot.amount)
    if slot.share:
        most = _count(pack(free, rank, slot.share), most)
    if not slot.sockets:
        return most
    cores = list(sockets(rank, free[rank]))
    return next((count for count in range(most) if not take_sockets(cores, slot)), most)


def _count(shares: Iterator[tuple[int, int]], most: int) -> int:
    return len(list(islice(shares, most)))


def _with_shares(piece: Piece, free: FreeResources, share: ShareRequest) -> Piece:
    if piece.exclusive:  # it gets every GPU anyway
        return piece
    return piece._replace(gpu_shares=tuple(islice(pack(free, piece.rank, share), piece.number)))


def _sockets_suffice(sockets: Sequence[int], slots: Sequence[Slot]) -> bool:
    free = list(sockets)
    bound = (slot for slot in slots if slot.sockets for _ in range(slot.number.minimum))
    return all(take_sockets(free, slot) for slot in bound)


def _need(slots: Sequence[Slot]) -> Amount:
    return sum([slot.amount * slot.number.minimum for slot in slots], NOTHING)


def _claim_of(pieces: list[Piece], free: FreeResources) -> Claim:
    claim: Claim = {}
    for rank, slot, number, exclusive, shares in pieces:
        amount = claim.get(rank, NOTHING) + slot.amount * number
        if exclusive:  # with all the cores taken, no other job can come for the rest of the memory
            amount = MEMORY.without(free.size(rank)) + MEMORY.part(amount)
            shares = partial_gpus(free.gpus.of_node.get(rank, ()))
        claim[rank] = amount
        if shares:
            claim |= claim_of_shares(rank, shares)
    return claim
