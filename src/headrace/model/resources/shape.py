"""What a jobspec asks for, reduced to the numbers that place it.

A shape has a part for each top-level resource of the jobspec. A part is some nodes with slots on
each, or slots that may fall on any nodes. A slot is an amount that must lie on one node. Where
groups such as racks hold the parts, a part's size is that of all the groups together.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from headrace.errors import FormatError, RefusedError
from headrace.formats.count import MAX_COUNT, Count, parse_count
from headrace.formats.sizes import parse_size
from headrace.formats.tree import Tree, get_path
from headrace.model.resources.amount import CORES, GPUS, MEMORY, NOTHING, Amount, Kind
from headrace.model.resources.gpus import WHOLE, ShareRequest
from headrace.model.resources.grouping import ANYWHERE, Grouping, Tier, read_grouping
from headrace.model.resources.requirement import requirement_of

ONE = Count(1, 1)

_KIND_OF_TYPE = {"core": CORES, "gpu": GPUS, "memory": MEMORY}
_OF_A_NODE = ("socket", *_KIND_OF_TYPE)
BUILT_IN_TYPES = ("node", "slot", *_OF_A_NODE)


class Slot(NamedTuple):
    """Resources that must lie together on one node."""

    label: str  # empty for what a node has beside its slots
    number: Count  # on each node of its part, or in all if that names no nodes
    amount: Amount  # of one slot
    sockets: int = 0  # how many share its cores evenly; 0 lets them fall anywhere
    splits: int = 1  # how many of the jobspec's slots it stands for, where sockets hold them
    share: ShareRequest | None = None  # of a GPU, which is no part of `amount`

    @property
    def cores(self) -> int:
        return CORES.count(self.amount)

    @property
    def gpus(self) -> int:
        return GPUS.count(self.amount)

    def amount_with_share(self, gpu_memory: int | None = None) -> Amount:
        """On GPUs with that much memory, or else on the largest there could be."""
        if not self.share:
            return self.amount
        part = self.share.part_of(gpu_memory) if gpu_memory else self.share.part or 1
        return self.amount + GPUS.of(part / WHOLE)


class Part(NamedTuple):
    nodes: Count | None  # None lets the one kind of slot fall on any nodes
    slots: tuple[Slot, ...]
    exclusive: bool = False

    @property
    def size(self) -> Count:
        """The count of its outermost resource."""
        return self.nodes or self.slots[0].number

    def sized(self, size: Count) -> "Part":
        if self.nodes:
            return self._replace(nodes=size)
        return self._replace(slots=(self.slots[0]._replace(number=size),))

    def least_of(self, slot: Slot) -> int:
        return slot.number.minimum * (self.nodes.minimum if self.nodes else 1)


class Totals(NamedTuple):
    amount: Amount
    cores: int  # those of `amount`, which the scheduler looks at first
    nodes: int  # 0 if it names none


@dataclass(frozen=True)
class Shape:
    parts: tuple[Part, ...]  # none in a growth by units of pools alone
    pools: tuple[tuple[str, int], ...] = ()  # units of counted pools, for the whole job
    requirement: str = ""
    grouping: Grouping = ANYWHERE
    limit: float | None = None  # of an equivalent request that has a time limit of its own
    # Computed once, since every job's shape is looked up in several caches.
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        fields = self.parts, self.pools, self.requirement, self.grouping, self.limit
        object.__setattr__(self, "_hash", hash(fields))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for part in self.parts for slot in part.slots)

    @cached_property
    def share(self) -> ShareRequest | None:
        """Of a GPU, for each slot. A shape with one has a single kind of slot."""
        return self.slots[0].share if self.parts else None

    @cached_property
    def least(self) -> Totals:
        """At its smallest size, and without the rest of any node that it takes whole."""
        amounts = (s.amount_with_share() * p.least_of(s) for p in self.parts for s in p.slots)
        amount = sum(amounts, NOTHING)
        nodes = sum(part.nodes.minimum for part in self.parts if part.nodes)
        return Totals(amount, CORES.count(amount), nodes)

    @property
    def memory(self) -> int:
        """What --mem gives: the bytes of each slot, or of the largest."""
        return max((MEMORY.count(slot.amount) // slot.splits for slot in self.slots), default=0)

    @cached_property
    def exclusive(self) -> bool:
        return any(part.exclusive for part in self.parts)

    @property
    def depends_on_hardware(self) -> bool:
        """Whether how much it gets depends on the node or the GPU."""
        return self.exclusive or bool(self.share and self.share.memory)

    @cached_property
    def ignores_groups(self) -> bool:
        """Whether it lies on one node, which may be any, or on none."""
        if not self.parts:
            return True
        single = len(self.parts) == 1 and self.parts[0].size.maximum == 1
        return single and self.grouping._replace(span=False) == ANYWHERE

    @cached_property
    def smallest(self) -> "Shape":
        def least(count: Count) -> Count:
            return Count(count.minimum, count.minimum)

        parts = tuple(
            part._replace(
                nodes=part.nodes and least(part.nodes),
                slots=tuple(slot._replace(number=least(slot.number)) for slot in part.slots),
            )
            for part in self.parts
        )
        return replace(self, parts=parts)

    @cached_property
    def seed(self) -> "Shape":
        """What a malleable job starts as: its minimum, where it has the most room to grow."""
        return self.smallest.grouped(grows=True)

    def limit_or(self, seconds: float) -> float:
        """Its time limit, given that of its job."""
        return seconds if self.limit is None else self.limit

    def without(self, kind: Kind) -> "Shape":
        """As if it needed none of that kind."""

        def bare(slot: Slot) -> Slot:
            share = None if kind is GPUS else slot.share
            return slot._replace(amount=kind.without(slot.amount), share=share)

        parts = tuple(part._replace(slots=tuple(map(bare, part.slots))) for part in self.parts)
        return replace(self, parts=parts)

    def with_shares_as_amounts(self, gpu_memory: int | None) -> "Shape":
        """For estimates, in which it does no harm that leftovers of several GPUs add up."""
        if not self.share:
            return self
        slot = self.slots[0]._replace(
            amount=self.slots[0].amount_with_share(gpu_memory), share=None
        )
        return replace(self, parts=(self.parts[0]._replace(slots=(slot,)),))

    def sized(self, size: Count) -> "Shape":
        """With another count for its outermost resource."""
        return replace(self, parts=(self.parts[0].sized(size), *self.parts[1:]))

    def divided(self, count: int) -> "Shape":
        """One of so many equal shares of its smallest size."""
        sizes = (part.size.minimum // count for part in self.parts)
        parts = (part.sized(Count(n, n)) for part, n in zip(self.parts, sizes, strict=True))
        return replace(self, parts=tuple(parts))

    def beside(self, ranks: Iterable[int]) -> "Shape":
        """As a growth of a job that holds these nodes."""
        return self.grouped(beside=sum(1 << rank for rank in set(ranks)))

    def grouped(self, **changes: Any) -> "Shape":
        """With these fields of its `Grouping` changed."""
        return replace(self, grouping=self.grouping._replace(**changes))


def read_shape(document: Tree) -> Shape:
    """Reduces a well-formed jobspec, or says why it asks for something that is not offered."""
    try:
        requirement = requirement_of(get_path(document, "attributes.system.constraints", {}))
    except FormatError as error:
        raise FormatError(f"attributes.system.constraints: {error}") from None
    shape = shape_of(document["resources"], requirement, read_placement(document))
    if not get_path(document, "attributes.system.overlap"):
        return shape
    fixed = all(part.nodes and part.slots[0].number.fixed for part in shape.parts)
    bare = shape.without(CORES)
    if shape.exclusive or not fixed or any(s.sockets or s.amount or s.share for s in bare.slots):
        raise RefusedError("a job that overlaps others names only nodes and tasks: -N2 -n2")
    return bare


def read_placement(document: Tree) -> Grouping:
    table = get_path(document, "attributes.system.placement")
    return ANYWHERE if table is None else read_grouping(table)


def shape_of(resources: list[Tree], requirement: str = "", grouping: Grouping = ANYWHERE) -> Shape:
    reader = _Reader()
    parts = []
    for vertex in reader.within_groups(_Vertex({"with": resources}, "")):
        if vertex.type in _OF_A_NODE:
            vertex.refuse(f"a {vertex.type} must lie within a slot or a node")
        part = reader.part(vertex)
        parts.append(part.sized(_in_each(vertex, reader.shares)) if reader.shares > 1 else part)
    if not parts:
        raise RefusedError("resources: a job needs a slot")
    if grouping.spread and parts[1:]:
        raise RefusedError("--spread deals out one kind of node or slot, and the job has several")
    pools = tuple(sorted(reader.pools.items()))
    shape = Shape(tuple(parts), pools, requirement, grouping.divided_by(reader.tiers))
    if shape.slots[1:] and any(slot.share for slot in shape.slots):
        raise RefusedError("a share of a GPU goes with one kind of slot, and nothing beside it")
    # With several kinds of slot, there is no one size to make as large as it can be.
    return shape if sum(bool(slot.label) for slot in shape.slots) == 1 else shape.smallest


class _Vertex(NamedTuple):
    fields: Tree
    place: str

    @property
    def type(self) -> str:
        return str(self.fields["type"])

    @property
    def number(self) -> Count:
        return parse_count(self.fields["count"])

    @property
    def is_share(self) -> bool:
        """Whether it asks for a GPU by a fraction, or by a size of memory."""
        return self.type == "gpu" and (type(self.fields["count"]) is float or self.is_a_size)

    @property
    def is_a_size(self) -> bool:
        return str(self.fields.get("unit", "")).upper().endswith(("B", "K", "M", "G", "T"))

    @property
    def is_group(self) -> bool:
        return "with" in self.fields and self.type not in BUILT_IN_TYPES

    def refuse(self, problem: str) -> NoReturn:
        raise RefusedError(f"{self.place}: {problem}")


class _Reader:
    def __init__(self) -> None:
        self.pools: Counter[str] = Counter()
        self.tiers: list[Tier] = []
        self.shares = 1  # the product of the tiers' counts

    def within_groups(self, parent: _Vertex) -> list[_Vertex]:
        """Descends through the groups at the top, such as racks, and adds each to `tiers`."""
        found = self.children(parent, ONE, groups=True)
        if not (group := next((vertex for vertex in found if vertex.is_group), None)):
            return found
        if found[1:]:
            group.refuse(f"a {group.type} holds all of the job's nodes, with none beside it")
        if not group.number.fixed:
            group.refuse(f"a {group.type} takes a number, not a range; --spread takes the most")
        if group.fields.get("exclusive"):
            group.refuse(f"a {group.type} cannot be exclusive; ask for all of its nodes")
        if group.type in dict(self.tiers):
            group.refuse(f"a {group.type} cannot lie within a {group.type}")
        self.tiers.append((group.type, group.number.minimum))
        self.shares *= group.number.minimum
        return self.within_groups(group)

    def children(self, parent: _Vertex, times: Count, groups: bool = False) -> list[_Vertex]:
        """Those that are no counted pools. Each of those is added to `pools`."""
        found = []
        for index, fields in enumerate(parent.fields.get("with", ())):
            stem = f"{parent.place}.with" if parent.place else "resources"
            vertex = _Vertex(fields, f"{stem}[{index}]")
            if "id" in fields:
                vertex.refuse("choosing resources by id is not offered")
            if "with" in fields and vertex.type in _KIND_OF_TYPE:
                vertex.refuse(
                    f"the job can never fit, since this instance has no {vertex.type!r} "
                    "that holds other resources; nodes, sockets and slots do"
                )
            if vertex.is_group and not groups:
                vertex.refuse(
                    f"the job can never fit, since a {vertex.type!r} that holds other resources "
                    f"is a group of nodes, which goes outermost: {vertex.type}=2/slot=2/node"
                )
            if vertex.type not in BUILT_IN_TYPES and not vertex.is_group:
                if not times.fixed:
                    vertex.refuse("within a range, a pool has no one amount; put it at the top")
                self.pools[vertex.type] += self.shares * times.minimum * vertex.number.minimum
            elif fields["count"] != 0:
                found.append(vertex)
        return found

    def part(self, outer: _Vertex) -> Part:
        count = outer.number
        children = self.children(outer, count)
        if outer.type == "node":
            slots = self._slots_of_node(outer, children, count)
            return Part(count, slots, outer.fields.get("exclusive", False))
        if not any(child.type == "node" for child in children):
            return Part(None, (self._slot(outer.fields["label"], count, children),))
        node, *others = children
        if others or node.number.minimum > 1:
            outer.refuse("a slot that holds a node holds just one, and nothing beside it")
        slots = self._slots_of_node(node, self.children(node, count), count)
        if not any(slot.label for slot in slots):
            slots = (slots[0]._replace(label=outer.fields["label"]),)
        return Part(count, slots, node.fields.get("exclusive", True))

    def _slots_of_node(
        self, node: _Vertex, children: list[_Vertex], nodes: Count
    ) -> tuple[Slot, ...]:
        slots, loose = [], []
        for child in children:
            inner = child.fields.get("with", ()) if child.type == "socket" else ()
            if child.type == "slot":
                within = self.children(child, _times(nodes, child.number))
                slots.append(self._slot(child.fields["label"], child.number, within))
            elif any(vertex["type"] == "slot" for vertex in inner):
                slots.append(self._slots_in_sockets(child, nodes))
            else:
                loose.append(child)
        if loose or not slots:
            slots.append(self._slot("", ONE, loose, least_cores=0 if slots else 1))
        return tuple(slots)

    def _slots_in_sockets(self, socket: _Vertex, nodes: Count) -> Slot:
        sockets = socket.number.minimum
        inner, *others = self.children(socket, _times(nodes, socket.number))
        if others:
            socket.refuse("a socket that holds a slot holds nothing beside it")
        splits = sockets * inner.number.minimum
        within = self.children(inner, _times(nodes, Count(splits, splits)))
        one = self._slot(inner.fields["label"], ONE, within)
        if one.share:
            socket.refuse("a slot with a share of a GPU cannot lie within a socket")
        return Slot(one.label, ONE, one.amount * splits, sockets, splits)

    def _slot(self, label: str, count: Count, within: list[_Vertex], least_cores: int = 1) -> Slot:
        amount, sockets, share = NOTHING, 0, _share_among(within)
        for vertex in within:
            if share and vertex.type == "gpu":
                continue
            if vertex.type != "socket":
                amount += _amount(vertex)
                continue
            if sum(other.type in ("socket", "core") for other in within) > 1:
                vertex.refuse("no other sockets or cores may stand beside a socket")
            sockets = vertex.number.minimum
            for leaf in self.children(vertex, _times(count, vertex.number)):
                amount += _amount(leaf) * sockets
        cores = max(CORES.count(amount), sockets, least_cores)
        if share and GPUS.part(amount):
            raise RefusedError("a slot has whole GPUs or a share of one, and not both")
        return Slot(label, count, CORES.without(amount) + CORES.of(cores), sockets, share=share)


def _share_among(vertices: list[_Vertex]) -> ShareRequest | None:
    """A count of 1 beside a size asks for the whole of a GPU that has so much memory."""
    if not any(vertex.is_share for vertex in vertices):
        return None
    part = memory = 0
    for vertex in (vertex for vertex in vertices if vertex.type == "gpu"):
        if vertex.is_a_size:
            memory += _size(vertex)
            continue
        part += round(
            WHOLE * (vertex.fields["count"] if vertex.is_share else vertex.number.minimum)
        )
        if part > WHOLE:
            vertex.refuse("a slot has whole GPUs or a share of one, and not both")
    return ShareRequest(part, memory)


def _in_each(vertex: _Vertex, groups: int) -> Count:
    """The total, if each of so many groups has the vertex."""
    count = vertex.number
    if count.minimum * groups > MAX_COUNT:
        vertex.refuse(f"the groups together may have {MAX_COUNT:,} at most")
    if not count.fixed and (count.choices or count.operator != "+"):
        vertex.refuse("in several groups, the count is a number or a plain range such as 2-8")
    most = min(count.maximum * groups, MAX_COUNT)
    return Count(count.minimum * groups, most, "+", count.operand * groups)


def _amount(leaf: _Vertex) -> Amount:
    if (kind := _KIND_OF_TYPE.get(leaf.type)) is None:
        leaf.refuse(f"a {leaf.type} cannot stand here")
    if leaf.is_share:
        leaf.refuse("a share of a GPU cannot lie within a socket; put it beside the socket")
    return kind.of(_size(leaf) if kind is MEMORY else leaf.number.minimum)


def _size(leaf: _Vertex) -> int:
    try:
        return parse_size(f"{leaf.number.minimum}{leaf.fields.get('unit', '')}")
    except FormatError:
        leaf.refuse("memory needs a unit, such as MB or GB")


def _times(outer: Count, inner: Count) -> Count:
    return Count(outer.minimum * inner.minimum, outer.maximum * inner.maximum)
