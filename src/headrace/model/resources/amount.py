"""An amount of resources: so much of each kind, in fixed point.

An amount is one integer, with a field of bits for each kind. So `+`, `-`, `==` and multiplying by
a count are single operations of the interpreter, and an amount can be a key. A field may be
negative. To compare all fields at once, we add a guard bit at the top of each: it survives exactly
where the field is not negative. No other module knows this layout.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from headrace.formats.sizes import encode_size
from headrace.formats.text import plural

if TYPE_CHECKING:

    class Amount(int):
        """A plain integer at run time, since a class of its own would cost a call for each sum."""

        def __add__(self, other: "Amount") -> "Amount": ...  # type: ignore[override]
        def __sub__(self, other: "Amount") -> "Amount": ...  # type: ignore[override]
        def __mul__(self, times: int) -> "Amount": ...
        def __neg__(self) -> "Amount": ...
else:
    Amount = int


class SharedGpu(NamedTuple):
    """A GPU as a place of its own. Like a pool it has units, one for each ten-thousandth."""

    rank: int
    id: int


Place = int | str | SharedGpu  # a node's rank, a counted pool's name, or a GPU for its shares
Claim = dict[Place, Amount]

NOTHING = Amount(0)
SCALE = 10_000  # a field counts ten-thousandths

# A jobspec can multiply a size of 62 bits by four counts of 31. That fits, so nothing overflows.
_FIELD_BITS = 224
_GUARD = 1 << _FIELD_BITS - 1
_PLENTY = 2**62


class Kind:
    """A kind of resource. `describe` puts a count into words, and begins with the number."""

    def __init__(self, name: str, field: int, describe: Callable[[int], str]) -> None:
        self.name = name
        self.describe = describe
        self._shift = field * _FIELD_BITS
        self.one: Amount = self.of(1)
        self.count = lru_cache(maxsize=4096)(self._count)

    def of(self, count: float) -> Amount:
        return Amount(round(count * SCALE) << self._shift)

    def part(self, amount: Amount) -> Amount:
        """The amount with this kind alone."""
        return Amount(self._field(amount) << self._shift)

    def without(self, amount: Amount) -> Amount:
        return amount - self.part(amount)

    def exactly(self, amount: Amount) -> float:
        """Like `count`, but with any fraction."""
        whole, rest = divmod(self._field(amount), SCALE)
        return self._field(amount) / SCALE if rest else whole

    def _count(self, amount: Amount) -> int:
        """How many whole units of this kind the amount has."""
        return self._field(amount) // SCALE

    def _field(self, amount: Amount) -> int:
        return ((_GUARDS + amount) >> self._shift & 2 * _GUARD - 1) - _GUARD


# Scarcer kinds have higher fields, so amounts sort by how hard they are to place. That is all that
# `<` is good for: ask `covers` whether one amount holds another.
CORES = Kind("cores", 0, lambda count: plural(count, "core"))
MEMORY = Kind("memory", 1, lambda size: f"{encode_size(size)} of memory")
GPUS = Kind("gpus", 2, lambda count: plural(count, "GPU"))
# In the order of messages and of stored counts, so a new kind goes at the end.
KINDS: tuple[Kind, ...] = CORES, GPUS, MEMORY
UNITS = CORES  # a counted pool has one kind only

_LOWEST_BITS = sum(1 << field * _FIELD_BITS for field in range(len(KINDS)))
_GUARDS = _GUARD * _LOWEST_BITS
_BELOW_GUARDS = _GUARDS - _LOWEST_BITS


def amount_of(cores: int = 0, gpus: int = 0, memory: int = 0) -> Amount:
    return CORES.one * cores + GPUS.one * gpus + MEMORY.one * memory


def counts_of(amount: Amount) -> tuple[int, ...]:
    """The whole units of each of `KINDS`, which is what `amount_of` takes."""
    return tuple(kind.count(amount) for kind in KINDS)


def is_overdrawn(amount: Amount) -> bool:
    """Whether any kind is negative."""
    return (_GUARDS + amount) & _GUARDS != _GUARDS


def surplus(amount: Amount) -> Amount:
    """The amount with each negative kind raised to zero."""
    guarded = _GUARDS + amount
    guards = guarded & _GUARDS
    if guards == _GUARDS:
        return amount
    return Amount(guarded & guards - (guards >> _FIELD_BITS - 1))


def lesser(first: Amount, second: Amount) -> Amount:
    """The smaller of the two in each kind."""
    return first - surplus(first - second)


def greater(first: Amount, second: Amount) -> Amount:
    return second + surplus(first - second)


def covering(amounts: Iterable[Amount], need: Amount) -> list[Amount]:
    """Those with enough of each kind that is needed. They may be overdrawn in other kinds."""
    needed, offset = (_BELOW_GUARDS + need) & _GUARDS, _GUARDS - need
    return [amount for amount in amounts if (offset + amount) & needed == needed]


def covers(amount: Amount, need: Amount) -> bool:
    return bool(covering((amount,), need))


@lru_cache(maxsize=4096)
def times_within(amount: Amount, each: Amount) -> int:
    """How many times the amount covers `each`."""
    times = (kind._field(amount) // need for kind in KINDS if (need := kind._field(each)))
    return max(min(times, default=_PLENTY), 0)


def divided(amount: Amount, parts: int) -> Amount:
    """One of so many equal parts, rounded down to whole units."""
    return amount_of(*(count // parts for count in counts_of(amount)))


def add_to(claim: Claim, more: Claim) -> None:
    for place, amount in more.items():
        claim[place] = claim.get(place, NOTHING) + amount
