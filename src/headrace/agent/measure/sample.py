"""One look at a shard's processes."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.agent.launch.cgroups import MemoryGroup
from headrace.agent.measure.counters import Counters, read_counters
from headrace.agent.measure.processes import descendants, memory_of


class Sample(NamedTuple):
    memory: int
    cpu_time: float
    pids: Sequence[int] = ()
    peak_rss: int = 0  # of any one process
    mapped: int = 0  # the most pages of files that any one has
    counters: Counters | None = None


def take_sample(roots: Sequence[int], reaped_cpu_time: float, group: MemoryGroup | None) -> Sample:
    processes = descendants(roots)
    counters = read_counters(group.path, group.unified) if group else None
    cpu_time = reaped_cpu_time + sum(process.cpu_time for process in processes)
    return Sample(
        counters.memory if counters else memory_of(processes),
        max(cpu_time, counters.cpu_time) if counters else cpu_time,
        [process.pid for process in processes],
        max((process.peak_rss for process in processes), default=0),
        max((process.mapped for process in processes), default=0),
        counters,
    )
