"""Finds the dependency schemes and scheduling policies that installed packages offer."""

from collections.abc import Callable, Iterator, Mapping
from importlib import invalidate_caches
from typing import Any

DEPENDENCY_SCHEMES = "headrace.dependency_schemes"
SCHEDULERS = "headrace.schedulers"


class Installed(Mapping[str, Callable[[], Any]]):
    """Searches the installed packages only for a name that is neither built in nor yet found."""

    def __init__(self, group: str) -> None:
        self._group = group
        self._found: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Callable[[], Any]:
        entry = self._found.get(name) or self._search()[name]
        return lambda: entry.load()()

    def __iter__(self) -> Iterator[str]:
        return iter(self._search())

    def __len__(self) -> int:
        return len(self._search())

    def _search(self) -> dict[str, Any]:
        from importlib.metadata import entry_points

        invalidate_caches()  # it may have been installed since the manager started
        self._found = {entry.name: entry for entry in entry_points(group=self._group)}
        return self._found
