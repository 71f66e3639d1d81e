"""The instance's nodes and pools, regardless of what is held, and what they could never run."""

from collections.abc import Iterable, Mapping, Sequence

from headrace.formats.count import Count
from headrace.formats.text import plural
from headrace.model.resources.amount import CORES, KINDS, NOTHING, UNITS, Amount, covers
from headrace.model.resources.requirement import describe_requirement, node_test
from headrace.model.resources.shape import Part, Shape
from headrace.sched.fitting import fit
from headrace.sched.free import FreeResources, ranks_in
from headrace.sched.gpu_packing import pack
from headrace.sched.interface import NodeSpec
from headrace.sched.topology import Topology

_MOST_REMEMBERED = 4096
_LEAST_SECONDS = 1.0  # for a job without a limit to be worth starting


class Inventory:
    def __init__(self, pools: Mapping[str, int]) -> None:
        self.specs: dict[int, NodeSpec] = {}
        self.pools = pools
        self.topology = Topology()
        self.up = 0
        self._all = self._closing = 0
        self._empty = FreeResources()
        self._matching: dict[str, int] = {}
        self._gpu_sizes: dict[str, set[int]] = {}  # by requirement
        self._fits: dict[tuple[Shape, int], bool] = {}
        self.ending: dict[float, int] = {}  # the nodes whose allocation ends at each time
        for name, units in pools.items():
            self._empty.resize(name, UNITS.of(units))

    def define(self, rank: int, spec: NodeSpec | None) -> Amount:
        """Adds or changes a node, or with None removes it. Returns its size."""
        size, bit = NOTHING, 1 << rank
        self.ending = {end: nodes & ~bit for end, nodes in self.ending.items() if nodes != bit}
        self._closing = self._closing | bit if spec and spec.closing else self._closing & ~bit
        if spec:
            if spec.end:
                self.ending[spec.end] = self.ending.get(spec.end, 0) | bit
            self.specs[rank] = spec
            self._all |= 1 << rank
            size = spec.whole.amount
        else:
            del self.specs[rank]
            self._all &= ~(1 << rank)
        self._empty.resize(rank, size)
        self._empty.define_gpus(rank, spec.gpus if spec else ())
        self.topology.define(rank, spec)
        self._matching.clear()
        self._gpu_sizes.clear()
        self._fits.clear()
        return size

    def set_up(self, rank: int, up: bool) -> None:
        self.up = self.up | 1 << rank if up else self.up & ~(1 << rank)

    def lasting(self, start: float, duration: float) -> int:
        """The nodes whose allocation has time for such a job. Bits of unknown ranks are set too."""
        if not self.ending:
            return -1
        until = start + (duration or _LEAST_SECONDS)
        too_short = sum(nodes for end, nodes in self.ending.items() if end < until)
        return ~(too_short if duration else too_short | self._closing)

    def last_end(self) -> float:
        return max(self.ending, default=0.0)

    def end_of(self, ranks: Iterable[int]) -> float:
        """When the first allocation of these nodes ends, or 0 if none does."""
        if not self.ending:
            return 0.0
        return min(filter(None, (self.specs[rank].end for rank in ranks)), default=0.0)

    def matching(self, requirement: str) -> int:
        if not requirement:
            return self._all
        if requirement not in self._matching:
            if len(self._matching) > _MOST_REMEMBERED:
                self._matching.clear()
            test = node_test(requirement)
            self._matching[requirement] = sum(
                1 << rank
                for rank, spec in self.specs.items()
                if test(rank, spec.whole.host, spec.properties)
            )
        return self._matching[requirement]

    def sizes(self, requirement: str) -> list[Amount]:
        return list(map(self._empty.size, ranks_in(self.matching(requirement))))

    def usable(self, shape: Shape, start: float = 0.0, duration: float = 0.0) -> int:
        return self.matching(shape.requirement) & self.up & self.lasting(start, duration)

    def sockets_if_idle(self, rank: int, free: Amount) -> Sequence[int]:
        """The plan does not know which cores will be free, so only idle nodes offer sockets."""
        spec = self.specs[rank]
        cores = len(spec.whole.cores)
        return (spec.sockets or (cores,)) if CORES.count(free) == cores else ()

    def could_fit(self, shape: Shape, among: int = -1) -> bool:
        """Whether it would fit if nothing were held."""
        if (known := self._fits.get((shape, among))) is None:
            if len(self._fits) > _MOST_REMEMBERED:
                self._fits.clear()
            nodes = self.matching(shape.requirement) & among
            known = self.topology.fits(self._empty, shape, nodes, self.sockets_if_idle)
            self._fits[shape, among] = known
        return known

    def down_for(self, shape: Shape) -> list[int]:
        """The ranks that it could use, were they up."""
        down = ranks_in(self.matching(shape.requirement) & ~self.up)
        size = self._empty.size
        if share := shape.share:
            down = (rank for rank in down if any(pack(self._empty, rank, share)))
        return [r for r in down if any(covers(size(r), slot.amount) for slot in shape.slots)]

    def largest_gpu(self, requirement: str) -> int:
        """Its memory, or 0 if that is not known of any."""
        nodes, by_memory = self.matching(requirement), self._empty.gpus.by_memory
        return max((memory for memory, some in by_memory.items() if some & nodes), default=0)

    def smallest_gpu(self, requirement: str, least: int) -> int:
        """The memory of the smallest that has `least`, or 0 if none is known to."""
        if requirement not in self._gpu_sizes:
            if len(self._gpu_sizes) > _MOST_REMEMBERED:
                self._gpu_sizes.clear()
            specs = (self.specs[rank] for rank in ranks_in(self.matching(requirement)))
            self._gpu_sizes[requirement] = {gpu.memory for spec in specs for gpu in spec.gpus}
        return min((size for size in self._gpu_sizes[requirement] if size >= least), default=0)

    def lack_of_pools(self, shape: Shape) -> str | None:
        for name, units in shape.pools:
            if name not in self.pools:
                known = ", ".join(("nodes, sockets, cores, GPUs, memory", *self.pools))
                return f"the instance has no {name!r}; it has {known}"
            if units > self.pools[name]:
                return f"it needs {units} of {name}, and the instance has {self.pools[name]}"
        return None

    def why_never(self, shape: Shape) -> str | None:
        """What the nodes lack for this shape, if anything."""
        if self.could_fit(shape):
            return None
        ranks = list(ranks_in(self.matching(shape.requirement)))
        wanted = shape.requirement and describe_requirement(shape.requirement)
        if wanted and not ranks:
            return f"it requires {wanted}, which no node has"
        lacks = (self._lack(part, ranks) for part in shape.parts)
        reason = next(filter(None, lacks), None) or self._lack_of_groups(shape)
        return f"{reason}, counting only nodes with {wanted}" if wanted else reason

    def _lack_of_groups(self, shape: Shape) -> str:
        nodes, where = self.matching(shape.requirement), shape.grouping.describe()
        if fullest := self.topology.fullest_fit(self._empty, shape, nodes):
            where = where if fullest.level in shape.grouping.levels else "within one provider"
            return f"it must lie {where}, and {fullest.describe()}"
        if not fit(self._empty, shape.smallest, nodes, self.sockets_if_idle):
            return "its parts do not fit on the nodes together"
        return f"it does not fit {where or 'within one provider; --span lets it be split'}"

    def _lack(self, part: Part, ranks: list[int]) -> str | None:
        sizes = [self._empty.size(rank) for rank in ranks]
        for kind in KINDS:
            needs = [kind.count(slot.amount) for slot in part.slots]
            have, written = list(map(kind.count, sizes)), kind.describe
            total = sum(need * s.number.minimum for need, s in zip(needs, part.slots, strict=True))
            together = total if part.nodes else needs[0]
            if together > (most := max(have, default=0)):
                bare = written(most).split()[0]
                return f"it needs {written(together)} on one node, and no node has more than {bare}"
            if not part.nodes and total > sum(have):
                bare = written(sum(have)).split()[0]
                return f"it needs {written(total)}, and the instance has {bare}"
        lacks = self._lack_of_gpu, self._lack_of_sockets, self._lack_of_capacity
        return next(filter(None, (lack(part, ranks) for lack in lacks)), None)

    def _lack_of_gpu(self, part: Part, ranks: list[int]) -> str | None:
        if not (share := part.slots[0].share):
            return None
        return share.why_none_of([gpu for rank in ranks for gpu in self.specs[rank].gpus])

    def _lack_of_sockets(self, part: Part, ranks: list[int]) -> str | None:
        for slot in part.slots:
            each = slot.cores // (slot.sockets or 1)
            layouts = (self.sockets_if_idle(rank, self._empty.size(rank)) for rank in ranks)
            most = max((sum(cores >= each for cores in sockets) for sockets in layouts), default=0)
            if slot.sockets > most:
                need = f"{plural(slot.sockets, 'socket')} of {plural(each, 'core')}"
                return f"it needs {need} on one node, and no node has more than {most}"
        return None

    def _lack_of_capacity(self, part: Part, ranks: list[int]) -> str | None:
        any_size = Shape((part,)).smallest.sized(Count(1, part.size.minimum))
        found = fit(self._empty, any_size, sum(1 << r for r in ranks), self.sockets_if_idle)
        if part.nodes:
            fitting = len({piece.rank for piece in found.pieces}) if found else 0
            such = " of that size" if fitting < len(ranks) else ""
            has = f"{plural(part.size.minimum, 'node')}, and the instance has {fitting}{such}"
        else:
            fitting = sum(piece.number for piece in found.pieces) if found else 0
            need = plural(part.size.minimum, "slot")
            has = f"{need} of that size, and the nodes have room for {fitting}"
        return f"it needs {has}" if fitting < part.size.minimum else None
