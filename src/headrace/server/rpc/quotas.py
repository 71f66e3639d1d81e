"""What clients may take of the manager: connections, memory, watches, and events for a job.

Each guest has a part of the guests' share, and that leaves room for the owner.
"""

import time
from collections import Counter
from collections.abc import Callable

from headrace.errors import RefusedError

MAX_CONNECTIONS = 65_536
MAX_CONNECTIONS_OF_A_GUEST = 4096
MAX_HELD_MIB = 512
MAX_HELD_MIB_OF_A_GUEST = 128
MAX_WATCHED_JOBS = 20_000_000  # twice the largest bulk submit
MAX_WATCHED_JOBS_OF_A_GUEST = 5_000_000
UNCOUNTED_BYTES = 4096  # of each request, so that `jobs` and `cancel` always get through

BURST = 10_000
PER_SECOND = 100
_BYTES_A_TOKEN = 1024


class Quota:
    """An amount that users take and give back. All guests together may have half of it."""

    def __init__(self, what: str, total: int, of_a_guest: int, unit: int = 1) -> None:
        self._what = what
        self._unit = unit
        self._total, self._of_a_guest = total, of_a_guest
        self._taken = self._taken_by_guests = 0
        self._taken_by: Counter[int] = Counter()

    def take(self, guest: int | None, amount: int = 1) -> None:
        self._require(self._taken + amount, self._total, "the instance is at its")
        if guest is not None:
            self._require(self._taken_by[guest] + amount, self._of_a_guest, "you are at a guest's")
            self._require(self._taken_by_guests + amount, self._total // 2, "guests are at their")
        self._add(guest, amount)

    def give_back(self, guest: int | None, amount: int = 1) -> None:
        self._add(guest, -amount)

    def _add(self, guest: int | None, amount: int) -> None:
        self._taken += amount
        if guest is not None:
            self._taken_by_guests += amount
            self._taken_by[guest] += amount

    def _require(self, wanted: int, most: int, whose: str) -> None:
        if wanted > most * self._unit:
            raise RefusedError(f"{whose} limit of {most:,} {self._what}; try again later")


class Rates:
    """A token bucket for each job and kind of event, kept as the time at which it is full again."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._full_at: dict[tuple[int, str], float] = {}
        self._tidy_above = 1024

    def __len__(self) -> int:
        return len(self._full_at)

    def spend(self, job_id: int, kind: str, size: int) -> None:
        now, tokens = self._clock(), 1 + size // _BYTES_A_TOKEN
        full_at = max(self._full_at.get((job_id, kind), now), now) + tokens / PER_SECOND
        if round((full_at - now) * PER_SECOND) > BURST:
            raise RefusedError(
                f"a job's {kind} are limited to {PER_SECOND} a second after a burst of {BURST:,}, "
                "and each KiB counts as one more; send them less often"
            )
        self._full_at[job_id, kind] = full_at
        if len(self._full_at) > self._tidy_above:
            self._full_at = {key: at for key, at in self._full_at.items() if at > now}
            self._tidy_above = 2 * len(self._full_at) + 1024


class Quotas:
    def __init__(self, descriptors: int) -> None:
        # Under a low limit on descriptors, one guest must not take all the guests' share.
        of_a_guest = min(MAX_CONNECTIONS_OF_A_GUEST, descriptors // 8)
        self.connections = Quota("connections", MAX_CONNECTIONS, of_a_guest)
        self.held_bytes = Quota(
            "MiB of requests under way", MAX_HELD_MIB, MAX_HELD_MIB_OF_A_GUEST, unit=2**20
        )
        self.watched_jobs = Quota("watched jobs", MAX_WATCHED_JOBS, MAX_WATCHED_JOBS_OF_A_GUEST)
        self.rates = Rates()
