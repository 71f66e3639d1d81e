"""What a job is charged for, and how its time limit runs. Neither follows from what it holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.formats.duration import to_microseconds
from headrace.model.job.exec_events import TasksDone, TasksLost
from headrace.model.job.info import fraction
from headrace.model.resources.rset import NodeShare

Seconds = tuple[float, float, float]  # of cores, of GPUs and of nodes


class NodePeak(NamedTuple):
    """The most memory that a job used on a node, and the most cores that it had there."""

    peak_mem: int
    ncores: int


def seconds_of(share: NodeShare, seconds: float) -> Seconds:
    """What a job is charged for holding just this for so long."""
    gpus = to_microseconds(seconds * share.ngpus) if share.gpus else 0.0
    return to_microseconds(seconds * len(share.cores)), gpus, to_microseconds(seconds)


@dataclass(slots=True)
class Usage:
    """Of all a job's attempts. A shard is charged from `start_charging` until `stop_charging`."""

    seconds: Seconds = (0.0, 0.0, 0.0)  # without the shards that are still being charged
    epilog_seconds: float = 0.0  # those of the core-seconds that went to epilogs
    cpu_time: float | None = None
    max_rss: int | None = None
    peak_mem: int | None = None
    gpu_time: float = 0.0
    gpu_watched: float = 0.0
    peak_gpu_mem: int | None = None
    _charged: dict[int, tuple[NodeShare, float]] = field(default_factory=dict)  # by shard
    _nodes: dict[int, tuple[int, float]] = field(default_factory=dict)  # how many shards, since

    def start_charging(self, key: int, share: NodeShare, since: float) -> None:
        """Call it again when the shard's share has changed."""
        count, node_since = self._nodes.get(share.rank, (0, since))
        self._nodes[share.rank] = count + (key not in self._charged), node_since
        self._charged[key] = share, since

    def stop_charging(self, keys: Iterable[int], time: float) -> None:
        cores, gpus, nodes = self.seconds
        for key in sorted(keys):
            share, since = self._charged.pop(key)
            seconds = max(0.0, time - since)
            cores += seconds * len(share.cores)
            gpus += seconds * share.ngpus if share.gpus else 0
            count, since = self._nodes.pop(share.rank)
            if count > 1:
                self._nodes[share.rank] = count - 1, since
            else:
                nodes += max(0.0, time - since)
        self.seconds = to_microseconds(cores), to_microseconds(gpus), to_microseconds(nodes)

    @property
    def cores_charged(self) -> int:
        return sum(len(share.cores) for share, _ in self._charged.values())

    def seconds_by(self, time: float) -> Seconds:
        """What the job would have used if it released everything then."""
        if not self._charged:
            return self.seconds
        draft = Usage(self.seconds, _charged=dict(self._charged), _nodes=dict(self._nodes))
        draft.stop_charging(self._charged, time)
        return draft.seconds

    def core_seconds_until(self, time_of: Callable[[int], float]) -> float:
        """As if each shard were released at a time of its own."""
        return self.seconds[0] + sum(
            len(share.cores) * max(0.0, time_of(key) - since)
            for key, (share, since) in self._charged.items()
        )

    @property
    def gpu_utilization(self) -> float | None:
        return fraction(self.gpu_time, self.gpu_watched)

    def add_tasks(self, done: TasksDone) -> None:
        self.max_rss = max(self.max_rss or 0, done.max_rss)
        self._add(done.peak_mem or done.max_rss, done.cpu_time)
        self.gpu_time += done.gpu_time
        self.gpu_watched += done.gpu_watched
        if done.peak_gpu_mem is not None:
            self.peak_gpu_mem = max(self.peak_gpu_mem or 0, done.peak_gpu_mem)

    def add_lost(self, lost: TasksLost) -> None:
        if lost.peak_mem or lost.cpu_time:
            self._add(lost.peak_mem, lost.cpu_time)

    def _add(self, peak_mem: int, cpu_time: float) -> None:
        self.peak_mem = max(self.peak_mem or 0, peak_mem)
        self.cpu_time = to_microseconds((self.cpu_time or 0) + cpu_time)


@dataclass(slots=True)
class TimeLimit:
    """The limit is for the tasks, so it ticks neither during the first prologs nor a suspension."""

    granted: float
    began: float  # earlier than `granted` if the attempt continues one that a resize stopped
    expiration: float  # 0 for never
    ready_at: dict[float, float]  # by the time of a grant, when its prologs had all ended
    paused: float = 0.0  # seconds, in the suspensions that are over

    @property
    def ticks_since(self) -> float:
        """As if it had never paused."""
        return self.ready_at.get(self.granted, self.began) + self.paused

    def seconds_for(self, granted: float) -> float:
        """The limit as an agent counts it, from the launch of a shard granted then. 0 for none."""
        if not self.expiration:
            return 0.0
        return max(round(self.expiration - self.ready_at.get(granted, granted), 6), 1e-6)
