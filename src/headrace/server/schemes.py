"""Finds the dependency schemes that installed packages offer."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from headrace.core.workflow.schemes import DependencyScheme

ENTRY_POINT_GROUP = "headrace.dependency_schemes"


class InstalledSchemes(Mapping[str, Callable[[], DependencyScheme]]):
    """Searches the installed packages only when a job first names a scheme that is not built in."""

    @cached_property
    def _entry_points(self) -> dict[str, Any]:
        from importlib.metadata import entry_points

        return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}

    def __getitem__(self, name: str) -> Callable[[], DependencyScheme]:
        entry = self._entry_points[name]
        return lambda: entry.load()()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entry_points)

    def __len__(self) -> int:
        return len(self._entry_points)
