"""Prefetched jobs: those that the manager has sent ahead, to start here as cores come free.

While there are any, the manager launches nothing else here, so the agent picks their cores itself.
They start in order, and each only after the report of its start is in the spool.
"""

import time
from collections import deque
from typing import NamedTuple

from headrace.agent.attempt import Attempt
from headrace.agent.link.connection import Link
from headrace.agent.node import Node
from headrace.model.orders import Launch, PrefetchStarted, Returned


class Unstartable(NamedTuple):
    """In the place of an attempt that could not even be made. It fails when its turn comes."""

    launch: Launch
    note: str


class Prefetch:
    def __init__(self, node: Node, link: Link) -> None:
        self._link = link
        # How many jobs hold each. After a reconnection, a launch may name one not yet freed here.
        self._cores, self._gpus = [0] * len(node.cores), [0] * len(node.gpus)
        self._free_cores = len(node.cores)
        self._waiting: deque[Attempt | Unstartable] = deque()
        self._refill_at = 0

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def can_wait(self) -> bool:
        """Whether an exit's report may be delayed: not at half or empty, when we need a refill."""
        return bool(self._waiting) and len(self._waiting) != self._refill_at

    def add(self, attempt: Attempt | Unstartable) -> None:
        self._waiting.append(attempt)
        self._refill_at = (len(self._waiting) + 1) // 2

    def recall(self, token: str) -> None:
        self._waiting.clear()
        self._link.report(Returned(token))

    def occupy(self, launch: Launch) -> None:
        for core in launch.cores:
            self._free_cores -= not self._cores[core]
            self._cores[core] += 1
        for gpu in launch.gpus:
            self._gpus[gpu] += 1

    def give_back(self, launch: Launch) -> None:
        for core in launch.cores:
            self._cores[core] -= 1
            self._free_cores += not self._cores[core]
        for gpu in launch.gpus:
            self._gpus[gpu] -= 1

    def take_next(self) -> Attempt | Unstartable | None:
        """The first job, if it fits now. The caller must start it."""
        self._link.has_prefetched = bool(self._waiting)
        if not self._waiting:
            return None
        launch = self._waiting[0].launch
        if len(launch.cores) > self._free_cores or len(launch.gpus) > self._gpus.count(0):
            return None
        cores = _lowest_free(self._cores, len(launch.cores))
        gpus = _lowest_free(self._gpus, len(launch.gpus))
        # Spooled before the start, so that a dead agent's spool shows all that it started.
        report = PrefetchStarted(launch.job, launch.attempt, time.time(), cores, gpus)
        if not self._link.outbox.add_on_disk(report):
            return None
        self._link.send_soon(lazily=True)
        launch.cores, launch.gpus = cores, gpus
        return self._waiting.popleft()


def _lowest_free(holders: list[int], count: int) -> tuple[int, ...]:
    free, unit = [], -1
    for _ in range(count):
        free.append(unit := holders.index(0, unit + 1))
    return tuple(free)
