"""Adds up the samples of one attempt on this node. A resized job may have several shards here.

The peak is the most that a sample has shown, or that the kernel has noted between two samples.
The kernel notes that for a cgroup and for each single process.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from headrace.agent.measure.counters import Counters
from headrace.agent.measure.sample import Sample
from headrace.formats.duration import to_microseconds
from headrace.model.orders import GpuUse, Measured
from headrace.system.gpu_tools import GpuLoad

_NO_COUNTS = Counters()


@dataclass(slots=True)
class ShardUse:
    cpu_time: float = 0.0
    mapped: int = 0  # the most so far
    counters: Counters = _NO_COUNTS
    pids: Sequence[int] = ()
    was_seen: bool = False

    def add(self, sample: Sample) -> int:
        """Returns the most memory that the kernel has noted, which may be nothing."""
        self.cpu_time = max(self.cpu_time, sample.cpu_time)
        self.mapped, self.pids = max(self.mapped, sample.mapped), sample.pids
        self.was_seen |= sample.memory > 0
        # Where files are most of a process's peak, they may well have been all of it.
        process = sample.peak_rss - self.mapped if sample.peak_rss > 2 * self.mapped else 0
        if not ((counters := sample.counters) and counters.peak):
            return process
        before, self.counters = self.counters, counters
        possible = counters.peak if self.was_seen else counters.peak - counters.cache
        return max(counters.spike_since(before), min(process, possible))


@dataclass(slots=True)
class _Interval:
    """Since the latest report."""

    began: float
    memory: int = 0
    cpu_time: float = 0.0
    gpu: GpuUse = field(default_factory=GpuUse)


class Gauge:
    """Its times are monotonic."""

    def __init__(self, began: float) -> None:
        self.began = began
        self.shards: dict[Hashable, ShardUse] = {}
        self.memory = self.peak = self.reported_peak = 0
        self._interval = _Interval(began)
        self._gpu = GpuUse()
        self._gpu_load: float | None = None  # at the latest look, as is the next
        self._gpu_memory: int | None = None
        self._gpus_seen_at = began

    @property
    def reported_at(self) -> float:
        return self._interval.began

    @property
    def pids(self) -> set[int]:
        return {pid for shard in self.shards.values() for pid in shard.pids}

    def add(self, samples: Mapping[Hashable, Sample]) -> None:
        most = self.memory = sum(sample.memory for sample in samples.values())
        for key, sample in samples.items():
            shard = self.shards.setdefault(key, ShardUse())
            before, noted = shard.cpu_time, shard.add(sample)
            self._interval.cpu_time += shard.cpu_time - before
            if noted > self.peak:  # or it is from an earlier interval
                most = max(most, noted)
        self.peak = max(self.peak, most)
        self._interval.memory = max(self._interval.memory, most)

    def add_gpus(self, loads: Sequence[GpuLoad], now: float) -> None:
        """Each is taken to have been like this since the look before."""
        seconds, self._gpus_seen_at = now - self._gpus_seen_at, now
        busy = [load.busy for load in loads if load.busy is not None]
        self._gpu_load = sum(busy) / len(busy) if busy else None
        sizes = (load.memory for load in loads if load.memory is not None)
        self._gpu_memory = max(sizes, default=None)
        for use in (self._gpu, self._interval.gpu):
            use.busy = round(use.busy + sum(busy) * seconds, 3)
            use.watched = round(use.watched + len(busy) * seconds, 3)
            if self._gpu_memory is not None:
                use.peak_mem = max(use.peak_mem or 0, self._gpu_memory)

    def report(self, job: int, token: int, timestamp: float, now: float) -> Measured:
        interval, self._interval = self._interval, _Interval(now)
        seconds, gpu = max(now - interval.began, 1e-3), interval.gpu
        load = gpu.busy / gpu.watched if gpu.watched else self._gpu_load
        self.reported_peak = self.peak
        return Measured(
            job,
            token,
            timestamp,
            round(seconds, 3),
            interval.memory or self.memory,
            round(interval.cpu_time / seconds, 3),
            load and round(load, 3),
            self._gpu_memory if gpu.peak_mem is None else gpu.peak_mem,
            self.peak,
            to_microseconds(sum(shard.cpu_time for shard in self.shards.values())),
            self._gpu_so_far(),
        )

    def finish(self, key: Hashable, last: Sample) -> tuple[int, float, GpuUse | None]:
        """For a shard's exit: the node's peak, its own CPU time, and the GPU time not yet told."""
        shard = self.shards.pop(key, None) or ShardUse()
        self.peak = max(self.peak, shard.add(last))
        gpu, self._gpu = self._gpu_so_far(), GpuUse()
        return self.peak, shard.cpu_time, gpu

    def _gpu_so_far(self) -> GpuUse | None:
        gpu = self._gpu
        is_known = gpu.watched or gpu.peak_mem is not None
        return GpuUse(gpu.busy, gpu.watched, gpu.peak_mem) if is_known else None
