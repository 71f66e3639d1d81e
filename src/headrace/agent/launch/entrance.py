"""How a task comes to be born in its cgroup, so that no child need be forked to move there."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

Doors = tuple[int, int]  # the open `tasks` files of a cgroup, and of the one to go back to


class Entrance(NamedTuple):
    cgroup: str
    way_back: str = ""  # the agent's own cgroup, if one of its threads may visit this one
    by_clone: bool = False  # whether `posix_spawn` can name it

    @property
    def procs(self) -> str:
        return f"{self.cgroup}/cgroup.procs"

    @contextlib.contextmanager
    def doors(self) -> Iterator[Doors]:
        inward = os.open(f"{self.cgroup}/tasks", os.O_WRONLY)
        try:
            outward = os.open(f"{self.way_back}/tasks", os.O_WRONLY)
            try:
                yield inward, outward
            finally:
                os.close(outward)
        finally:
            os.close(inward)


@contextlib.contextmanager
def visiting(doors: Doors) -> Iterator[None]:
    """Version 1 moves a thread alone. Its process's memory stays where the main thread is."""
    os.write(doors[0], b"0")
    try:
        yield
    finally:
        os.write(doors[1], b"0")
