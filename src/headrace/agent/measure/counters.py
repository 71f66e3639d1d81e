"""What a job's memory cgroup has counted, in version 1 or 2."""

import contextlib
import mmap
from typing import NamedTuple

_HUGE_PAGE_BYTES = 2 << 20
_TOO_LITTLE_TO_TELL_APART = 4 << 20


class Counters(NamedTuple):
    memory: int = 0  # anonymous, shared and swapped pages
    cache: int = 0  # all else that it is charged for, which is mostly the page cache
    peak: int = 0  # of both together; 0 in version 2 before Linux 5.19
    touched: int = 0  # the bytes of all its page faults so far
    cpu_time: float = 0.0  # only in version 2

    def spike_since(self, before: "Counters") -> int:
        """The memory that it had at a new peak in between, or 0.

        The kernel's peak includes the cache, even that of a file that has been deleted since. Only
        a page fault brings in memory, so those set a bound.
        """
        if self.peak <= before.peak:
            return 0
        without_cache = self.peak - max(self.cache, before.cache)
        return max(0, min(without_cache, before.memory + self.touched - before.touched))


def read_counters(cgroup: str, unified: bool) -> Counters | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return _version_2(cgroup) if unified else _version_1(cgroup)
    return None


def read_last_counters(cgroup: str, unified: bool) -> Counters | None:
    """After the job. A tiny one costs a single file."""
    if 0 < (peak := _peak(cgroup, unified)) < _TOO_LITTLE_TO_TELL_APART:
        return Counters(peak=peak, touched=peak)
    return read_counters(cgroup, unified)


def _version_1(cgroup: str) -> Counters:
    peak, stat = _peak(cgroup, unified=False), _table(f"{cgroup}/memory.stat")
    resident = stat["total_rss"] + stat.get("total_shmem", 0)
    cache = max(0, _number(f"{cgroup}/memory.usage_in_bytes") - resident)
    touched = stat["total_pgfault"] * mmap.PAGESIZE
    return Counters(resident + stat.get("total_swap", 0), cache, peak, touched)


def _version_2(cgroup: str) -> Counters:
    """The job may not swap."""
    peak, stat = _peak(cgroup, unified=True), _table(f"{cgroup}/memory.stat")
    memory = stat["anon"] + stat["shmem"]
    cache = max(0, _number(f"{cgroup}/memory.current") - memory)
    touched = stat["pgfault"] * mmap.PAGESIZE + stat.get("thp_fault_alloc", 0) * _HUGE_PAGE_BYTES
    cpu_time = _table(f"{cgroup}/cpu.stat")["usage_usec"] / 1e6
    return Counters(memory, cache, peak, touched, cpu_time)


def _peak(cgroup: str, unified: bool) -> int:
    with contextlib.suppress(OSError, ValueError):
        return _number(f"{cgroup}/memory.{'peak' if unified else 'max_usage_in_bytes'}")
    return 0


def _number(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        return int(file.read(64))


def _table(path: str) -> dict[str, int]:
    with open(path, "rb", buffering=0) as file:
        words = file.readall().decode().split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))
