"""Finds nodes for a shape in a room. It deals in amounts; the pool picks the cores themselves."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from headrace.model.resources.shape import Part, Shape, Slot
from headrace.sched.free import NOTHING, Amount, Claim, FreeResources, plus, ranks_in

_PLENTY = 2**62

# The free cores in each socket of a node that has so much free, as far as that is known.
FreeSockets = Callable[[int, Amount], Sequence[int]]


class Piece(NamedTuple):
    rank: int
    slot: Slot
    number: int
    exclusive: bool


class Fit(NamedTuple):
    claim: Claim
    pieces: list[Piece]


def fit(
    room: FreeResources, shape: Shape, nodes: int, sockets: FreeSockets, prefer: int = 0
) -> Fit | None:
    """The largest allowed size on the lowest ranks among `nodes`, those of `prefer` first."""
    if shape.least.cores > room.cores:
        return None
    claim: Claim = {name: (units, 0, 0) for name, units in shape.pools}
    if claim and not room.holds(claim):
        return None
    pieces: list[Piece] = []
    several = len(shape.parts) > 1
    for part in sorted(shape.parts, key=_hardest_first) if several else shape.parts:
        find = _on_nodes if part.nodes else _anywhere
        if not (found := find(room, part, nodes, sockets, prefer)):
            return None
        pieces += found
        taken = _claim_of(found, room)
        if several:
            room = room.copy()
            room.add(taken, -1)
            # Two parts that name nodes never share one, and sockets are counted only once.
            if part.nodes or part.slots[0].sockets:
                nodes &= ~sum(1 << rank for rank in {piece.rank for piece in found})
        for place, amount in taken.items():
            claim[place] = plus(claim[place], amount) if place in claim else amount
    return Fit(claim, pieces)


def slots_within(amount: Amount, slot: Slot) -> int:
    cores, gpus, memory = amount
    count = cores // slot.cores if slot.cores else _PLENTY
    if slot.gpus:
        count = min(count, gpus // slot.gpus)
    if slot.memory:
        count = min(count, memory // slot.memory)
    return max(count, 0)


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
    _, gpus, memory = need = _need(part.slots)
    return not part.nodes, not any(slot.sockets for slot in part.slots), -gpus, -memory, -need[0]


def _anywhere(
    room: FreeResources, part: Part, nodes: int, sockets: FreeSockets, prefer: int
) -> list[Piece]:
    (slot,) = part.slots
    usable = total = 0
    for amount, members in room.classes.items():
        if amount[0] >= slot.cores and (each := slots_within(amount, slot)):
            usable |= members
            if total < slot.number.minimum:
                total += each * (members & nodes).bit_count()
    if total < slot.number.minimum:
        return []
    rooms, total = [], 0
    for rank in _in_order(usable & nodes, prefer):
        if each := _slots_on(room, rank, slot, sockets):
            rooms.append((rank, each))
            if (total := total + each) >= slot.number.maximum:
                break
    wanted, pieces = slot.number.largest_within(total), []
    for rank, each in rooms:
        if wanted > 0:
            pieces.append(Piece(rank, slot, min(each, wanted), False))
            wanted -= each
    return pieces


def _on_nodes(
    room: FreeResources, part: Part, nodes: int, sockets: FreeSockets, prefer: int
) -> list[Piece]:
    assert part.nodes
    if part.exclusive and (nodes := nodes & room.idle).bit_count() < part.nodes.minimum:
        return []
    first, *others = part.slots
    cores, gpus, memory = _need(part.slots)
    usable = 0
    for (free_cores, free_gpus, free_memory), members in room.classes.items():
        if (
            free_cores >= cores
            and (not gpus or free_gpus >= gpus)
            and (not memory or free_memory >= memory)
        ):
            usable |= members
    if (usable := usable & nodes).bit_count() < part.nodes.minimum:
        return []
    ranks = _in_order(usable, prefer)
    if any(slot.sockets for slot in part.slots):
        ranks = (rank for rank in ranks if _sockets_suffice(sockets(rank, room[rank]), part.slots))
    chosen = list(islice(ranks, part.nodes.maximum))
    del chosen[part.nodes.largest_within(len(chosen)) :]
    number = first.number.minimum
    if chosen and not others and not first.number.fixed:
        number = first.number.largest_within(
            min(_slots_on(room, r, first, sockets) for r in chosen)
        )
    numbers = [(first, number), *((slot, slot.number.minimum) for slot in others)]
    return [Piece(rank, slot, n, part.exclusive) for rank in chosen for slot, n in numbers]


def _in_order(usable: int, prefer: int) -> Iterator[int]:
    return chain(ranks_in(usable & prefer), ranks_in(usable & ~prefer))


def _slots_on(room: FreeResources, rank: int, slot: Slot, sockets: FreeSockets) -> int:
    most = slots_within(room[rank], slot)
    if not slot.sockets:
        return most
    free = list(sockets(rank, room[rank]))
    return next((count for count in range(most) if not take_sockets(free, slot)), most)


def _sockets_suffice(sockets: Sequence[int], slots: Sequence[Slot]) -> bool:
    free = list(sockets)
    bound = (slot for slot in slots if slot.sockets for _ in range(slot.number.minimum))
    return all(take_sockets(free, slot) for slot in bound)


def _need(slots: Sequence[Slot]) -> Amount:
    need = NOTHING
    for slot in slots:
        need = plus(need, _amount(slot, slot.number.minimum))
    return need


def _claim_of(pieces: list[Piece], room: FreeResources) -> Claim:
    claim: Claim = {}
    for rank, slot, number, exclusive in pieces:
        amount = _amount(slot, number)
        if rank in claim:
            amount = plus(claim[rank], amount)
        # With all the cores taken, no other job can come for the rest of the memory.
        claim[rank] = (*room.size(rank)[:2], amount[2]) if exclusive else amount
    return claim


def _amount(slot: Slot, number: int) -> Amount:
    return slot.cores * number, slot.gpus * number, slot.memory * number
