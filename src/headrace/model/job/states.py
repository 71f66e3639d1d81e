"""Job states and results (RFC 21), and the names that select them."""

from collections.abc import Iterable
from enum import StrEnum

from headrace.errors import FormatError


class State(StrEnum):
    """Where a job is in its life."""

    NEW = "NEW"
    DEPEND = "DEPEND"
    PRIORITY = "PRIORITY"
    SCHED = "SCHED"
    RUN = "RUN"
    CLEANUP = "CLEANUP"
    INACTIVE = "INACTIVE"


class Result(StrEnum):
    """How an inactive job ended."""

    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELED = "CANCELED"
    TIMEOUT = "TIMEOUT"


# Looking a member up on its enum is slow in Python 3.11, and the fold does it for every event.
NEW, DEPEND, PRIORITY, SCHED, RUN, CLEANUP, INACTIVE = State

PENDING = frozenset({DEPEND, PRIORITY, SCHED})
RUNNING = frozenset({RUN, CLEANUP})
ACTIVE = PENDING | RUNNING

# A job's status is its result once it has one, and its state until then.
Status = State | Result

ABBREVIATIONS: dict[Status, str] = {
    **{state: state[0] for state in State},
    **dict(zip(Result, ("CD", "F", "CA", "TO"), strict=True)),
}

# As Flux writes a state or a result where it is a number.
STATE_BITS = {state: 1 << bit for bit, state in enumerate(State)}
RESULT_BITS = {result: 1 << bit for bit, result in enumerate(Result)}

_SELECTORS: dict[str, frozenset[Status]] = {
    **{status.lower(): frozenset({status}) for status in (*sorted(ACTIVE), *Result)},
    "pending": PENDING,
    "running": RUNNING,
    "active": ACTIVE,
    "inactive": frozenset(Result),
}
_SPELLINGS = {short.lower(): status.lower() for status, short in ABBREVIATIONS.items()} | {
    "pd": "pending",
    "cancelled": "canceled",
}


def parse_statuses(names: Iterable[str]) -> set[Status]:
    """The statuses that names such as `pending` or `failed` stand for."""
    statuses: set[Status] = set()
    for name in names:
        key = name.strip().lower()
        selected = _SELECTORS.get(_SPELLINGS.get(key, key))
        if selected is None:
            raise FormatError(f"{name!r} is no state or result; known: {', '.join(_SELECTORS)}")
        statuses |= selected
    return statuses
