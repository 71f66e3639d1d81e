"""The configuration of fair share, and of the banks that it divides the machine among."""

from typing import Annotated

from msgspec import Meta

from headrace.config.queue_rules import Section
from headrace.formats import duration

Shares = Annotated[int, Meta(ge=0, le=2**32)]
_MOST_LEVELS = 32


class FairShareConfig(Section):
    half_life: str | float = "7d"

    def __post_init__(self) -> None:
        if self.half_life_seconds < 1:
            raise ValueError('half-life must be 1s or more, or "inf" for no decay')

    @property
    def half_life_seconds(self) -> float:
        return duration.parse(str(self.half_life))


class BankConfig(Section):
    shares: Shares = 1
    parent: str | None = None
    users: dict[str, Shares] | None = None  # by name or uid


def check_banks(banks: dict[str, BankConfig]) -> None:
    for name, bank in banks.items():
        if not name or not name.isprintable():
            raise ValueError(f"banks: {name!r} cannot be a bank's name; give printable text")
        if bank.parent is not None and bank.parent not in banks:
            raise ValueError(f"banks.{name}: the parent {bank.parent!r} is not among the [banks]")
    for name, bank in banks.items():
        above = bank
        for _ in range(_MOST_LEVELS):
            if above.parent is not None:
                above = banks[above.parent]
        if above.parent is not None:
            raise ValueError(
                f"banks.{name}: its parents form a circle, or more than {_MOST_LEVELS} levels; "
                "take one parent out"
            )
