"""An attempt that has been suspended at least once."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable

from headrace.agent.launch.freezer import Freezer
from headrace.agent.launch.placement import Placement
from headrace.system.frozen_time import record_time_frozen


class Suspension:
    def __init__(self, placement: Placement) -> None:
        node = placement.node
        # The enclosing job's agent may gather these same processes in a cgroup of its own.
        group = None if node.outer_tag else node.cgroups.freezer(placement.name)
        self._freezer = Freezer(group, node.tag(f"{placement.name}.guard"))
        self._file = placement.frozen_file if placement.program.instance is not None else None
        self._seconds = 0.0
        self.since: float | None = None

    def begin(self, roots: Callable[[], Iterable[int]]) -> None:
        """Again, it also stops the processes that are new."""
        if self.since is None:
            self.since = time.monotonic()
        self._freezer.freeze(roots)

    def end(self) -> None:
        if self.since is not None:
            self._seconds, self.since = self._seconds + time.monotonic() - self.since, None
            if self._file:
                record_time_frozen(self._file, self._seconds)
            self._freezer.thaw()

    def close(self) -> None:
        self.end()
        self._freezer.remove()
        if self._file:
            with contextlib.suppress(OSError):
                os.unlink(self._file)
