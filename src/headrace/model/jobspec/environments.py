"""Environments that differ in a few variables, as a base that they share and the rest of each.

A base has only variables that all its environments have. So it keeps nothing of a purged job, such
as a token, that a remaining job does not have too.
"""

from typing import NamedTuple

from headrace.formats.tree import Tree

_SMALLEST_BASE = 1024  # in characters
_GAIN = 1.125  # by which a new base must be larger than one that still serves


class SplitEnvironment(NamedTuple):
    base: Tree | None
    own: Tree


class Splitter:
    """Learns the base from the environments that it has seen last. It changes none of them."""

    def __init__(self) -> None:
        self._previous: Tree = {}
        self._split = SplitEnvironment(None, {})
        self._base: Tree = {}

    def split(self, environment: Tree) -> SplitEnvironment:
        if environment != self._previous:
            self._split = self._split_anew(environment)
            self._previous = environment
        return self._split

    def _split_anew(self, environment: Tree) -> SplitEnvironment:
        base = self._base if self._base.items() <= environment.items() else {}
        previous = self._previous.items()
        if not previous and not base:
            return SplitEnvironment(None, environment)
        common = dict(variable for variable in environment.items() if variable in previous)
        if characters_in(common) > max(_SMALLEST_BASE, characters_in(base) * _GAIN):
            base = self._base = common
        own = {name: value for name, value in environment.items() if name not in base}
        return SplitEnvironment(base, own) if base and own else SplitEnvironment(None, environment)


def characters_in(environment: Tree) -> int:
    return sum(map(len, environment)) + sum(map(len, map(str, environment.values())))
