"""Constraint objects (RFC 31), and the operators over jobs: those of RFC 43 and a few more."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import hostlist, idset
from headrace.formats.jobid import JobID
from headrace.model.job.states import RESULT_BITS, STATE_BITS, Result, State, Status, parse_statuses

MAX_TERMS = 200
MAX_DEPTH = 16
TIME_OPERATORS = ("t_submit", "t_depend", "t_run", "t_cleanup", "t_inactive")


class Term(NamedTuple):
    """`values` are terms for and, or and not. Otherwise a job must match one of them."""

    operator: str
    values: list[Any]


Readers = dict[str, Callable[[Any], Any]]  # by operator: from one value to those it stands for


def parse_constraint(constraint: Any, readers: Readers | None = None) -> Term:
    return _Parser(readers or _READERS).parse(constraint, 0)


class _Parser:
    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._terms = self._places = 0

    def parse(self, constraint: Any, depth: int) -> Term:
        self._terms += 1
        if depth > MAX_DEPTH or self._terms > MAX_TERMS:
            raise FormatError(f"a constraint may have {MAX_TERMS} terms, {MAX_DEPTH} levels deep")
        if not isinstance(constraint, dict):
            raise FormatError(f"a constraint must be a mapping, not {constraint!r:.60}")
        if len(constraint) != 1:
            return Term("and", [self.parse(dict([pair]), depth + 1) for pair in constraint.items()])
        ((operator, values),) = constraint.items()
        if not isinstance(values, list):
            raise FormatError(f"the constraint {operator} takes a list, not {values!r:.60}")
        if operator in ("and", "or", "not"):
            return Term(operator, [self.parse(value, depth + 1) for value in values])
        if operator not in self._readers:
            known = ", ".join(("and", "or", "not", *self._readers))
            raise FormatError(f"{operator!r} is not a constraint's operator; known: {known}")
        if operator in (*TIME_OPERATORS, "since") and len(values) != 1:
            raise FormatError(f"the constraint {operator} takes exactly one value")
        try:
            read = [item for value in values for item in self._read(operator, value)]
        except FormatError as error:
            raise FormatError(f"the constraint {operator}: {error}") from None
        return Term("status" if operator in ("states", "results") else operator, read)

    def _read(self, operator: str, value: Any) -> Any:
        items = self._readers[operator](value)
        if operator in ("hostlist", "ranks"):  # each is within its own limit, but there may be many
            self._places += max(len(items), value.count(",") + 1)
            if self._places > hostlist.MAX_EXPANDED:
                raise FormatError(f"together they have more than {hostlist.MAX_EXPANDED:,} hosts")
        return items


def text_of(value: Any) -> str:
    if not isinstance(value, str):
        raise FormatError(f"{value!r:.60} is not a string")
    return value


def _userid(value: Any) -> list[int]:
    if type(value) is not int or not 0 <= value < 2**32:
        raise FormatError(f"{value!r:.60} is not a user's number")
    return [value]


def _states(value: Any) -> set[Status]:
    if type(value) is not int:
        return parse_statuses([text_of(value)])
    if not 0 <= value < 1 << len(State):
        raise FormatError(f"{value} is not a mask of states")
    named = (state for state, bit in STATE_BITS.items() if value & bit and state is not State.NEW)
    return parse_statuses(named)


def _results(value: Any) -> set[Status]:
    if type(value) is int and 0 <= value < 1 << len(Result):
        return {result for result, bit in RESULT_BITS.items() if value & bit}
    results = parse_statuses([text_of(value)])
    if not results <= set(Result):
        raise FormatError(f"{value!r} is not a result; known: completed, failed, canceled, timeout")
    return results


def _comparison(value: Any) -> list[tuple[str, float]]:
    match = re.fullmatch(r"([<>]=?) *([0-9]+(?:\.[0-9]*)?(?:e\+?[0-9]{1,2})?)", text_of(value))
    if not match or not math.isfinite(float(match[2])):
        raise FormatError(f"{value!r:.60} is not a comparison such as '>=1800000000'")
    return [(match[1], float(match[2]))]


def _timestamp(value: Any) -> list[float]:
    if type(value) not in (int, float) or not abs(value) < 1e15:
        raise FormatError(f"{value!r:.60} is not a time in seconds since the epoch")
    return [float(value)]


_READERS: Readers = {
    "userid": _userid,
    **dict.fromkeys(("name", "queue", "glob", "dag"), lambda value: [text_of(value)]),
    "states": _states,
    "results": _results,
    "hostlist": lambda value: hostlist.parse(text_of(value)),
    "ranks": lambda value: idset.parse_ranges(text_of(value)),
    "ids": lambda value: [min(int(JobID(value)), 2**63 - 1)],
    **dict.fromkeys(TIME_OPERATORS, _comparison),
    "since": _timestamp,
}
