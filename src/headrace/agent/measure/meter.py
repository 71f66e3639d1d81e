"""Decides when to sample each attempt, reports what it uses, and may fail it for its memory.

One timer serves the node, and first looks at an attempt that has run for a moment. A shorter one
costs two comparisons. Samples are taken one after another on a thread, and grow rarer with age.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import NamedTuple

from headrace.agent.attempt import Attempt
from headrace.agent.link.connection import Link
from headrace.agent.measure.counters import read_last_counters
from headrace.agent.measure.gauge import Gauge
from headrace.agent.measure.processes import own_peak
from headrace.agent.measure.sample import Sample, take_sample
from headrace.agent.node import Node
from headrace.agent.workers import Work, Workers
from headrace.formats.duration import to_microseconds
from headrace.model.orders import Exited, split_token
from headrace.system.gpu_tools import GpuLoad, gpu_loads
from headrace.system.reactor import Reactor, Timer

# The seconds between two: the least, the most, and in between as a part of the attempt's age.
_SAMPLES = 0.25, 2.0, 0.05
_REPORTS = 1.0, 30.0, 0.1
_GPU_POLLS = 1.0, 10.0, 0.1

_SLACK_SECONDS = 0.05  # what is due so soon is done at once, to save a wake-up
_REST_FOR_EACH_SECOND_OF_WORK = 20
_LONGEST_REST_SECONDS = 30.0
_GPU_RETRY_SECONDS = 60.0
_GROWTH_WORTH_A_REPORT = 1.2
_COUNTS_DIFFER_BY = 4 << 20  # the kernel's of a process's size, and of its child's peak

log = logging.getLogger(__name__)


class _Samples(NamedTuple):
    by_shard: dict[Attempt, Sample]
    cost: float  # in CPU seconds


class _Watch:
    """An attempt that has lived to be sampled."""

    def __init__(self, began: float) -> None:
        self.gauge = Gauge(began)
        self.shards: list[Attempt] = []
        self.due = 0.0  # infinite while a sample is under way
        self.limit = 0
        self.was_above = False
        self.has_news = False


class Meter:
    def __init__(
        self,
        reactor: Reactor,
        link: Link,
        node: Node,
        attempts: Collection[Attempt],
        notice_strays: Callable[[], None],
        strays_of: Callable[[Attempt], Iterable[int]],
    ) -> None:
        """`attempts` is a live view of those that run."""
        self._reactor, self._link, self._node = reactor, link, node
        self._attempts, self._notice_strays, self._strays_of = attempts, notice_strays, strays_of
        self._watches: dict[tuple[int, int], _Watch] = {}
        self._queue: deque[_Watch] = deque()
        self._sampling: _Watch | None = None
        self._workers: Workers | None = None  # not those that start tasks, which are bound to cores
        self._timer: Timer | None = None
        self._wakes_at = math.inf
        self._gpus_polled_at = self._no_gpu_poll_until = -math.inf
        self._gpu_tool_failed = False
        self._own_peak = 0

    def started(self, attempt: Attempt) -> None:
        self._wake_by(attempt.began + _SAMPLES[0])

    def repeat(self) -> None:
        """For a new manager."""
        for watch in self._watches.values():
            watch.has_news = True

    def finish(self, attempt: Attempt) -> Exited:
        """Finishes the attempt, and adds what was measured to its report."""
        group = attempt.memory_group
        counters = read_last_counters(group.path, group.unified) if group else None
        report = attempt.finish()
        peak_rss = report.max_rss if self._is_its_own(report.max_rss) else 0
        watch = self._watches.get(_key_of(attempt)) if self._watches else None
        if not (watch or counters):
            report.peak_mem = peak_rss
            return report
        gauge = watch.gauge if watch else Gauge(attempt.began)
        last = Sample(0, report.cpu_time, peak_rss=peak_rss, counters=counters)
        report.peak_mem, cpu_time, report.gpu = gauge.finish(attempt, last)
        report.cpu_time = to_microseconds(cpu_time)
        if watch:
            watch.shards = [shard for shard in watch.shards if shard is not attempt]
            watch.has_news = True
            if not watch.shards:
                del self._watches[_key_of(attempt)]
        return report

    def _is_its_own(self, max_rss: int) -> bool:
        """Linux starts a task off with the peak of the process that started it."""
        if max_rss > self._own_peak:
            self._own_peak = own_peak() + _COUNTS_DIFFER_BY
        return max_rss > self._own_peak

    def _wake_by(self, due: float) -> None:
        if due < self._wakes_at - _SLACK_SECONDS:
            if self._timer:
                self._timer.cancel()
            self._wakes_at = due
            self._timer = self._reactor.after(due - time.monotonic(), self._wake)

    def _wake(self) -> None:
        soon, self._wakes_at = time.monotonic() + _SLACK_SECONDS, math.inf
        next_due = math.inf
        for attempt in self._attempts:
            if not attempt.tasks:
                continue
            if not (watch := self._watches.get(_key_of(attempt))):
                if (due := attempt.began + _SAMPLES[0]) > soon:
                    next_due = min(next_due, due)
                    continue
                watch = self._watches[_key_of(attempt)] = _Watch(attempt.began)
            if attempt not in watch.shards:
                watch.shards.append(attempt)
        for watch in self._watches.values():
            if watch.due <= soon:
                watch.due = math.inf
                self._queue.append(watch)
            next_due = min(next_due, watch.due)
        self._wake_by(next_due)
        if self._queue:
            self._notice_strays()
        self._sample_next()

    def _run(self, work: Work) -> None:
        self._workers = self._workers or Workers(self._reactor)
        self._workers.run(work)

    def _sample_next(self) -> None:
        if self._sampling or not self._queue:
            return
        watch = self._sampling = self._queue.popleft()
        targets = {
            shard: ([*shard.tasks, *self._strays_of(shard)], shard.cpu_time, shard.memory_group)
            for shard in watch.shards
        }

        def sample(work: Work) -> _Samples:
            began = time.thread_time()  # which leaves out the wait for a core on a busy node
            samples = {shard: take_sample(*target) for shard, target in targets.items()}
            return _Samples(samples, time.thread_time() - began)

        done = partial(self._sampled, watch)
        self._run(Work(sample, done, on_stall=partial(self._move_on_from, watch)))

    def _move_on_from(self, watch: _Watch) -> None:
        if self._sampling is watch:
            self._sampling = None
            self._sample_next()

    def _sampled(self, watch: _Watch, result: _Samples | Exception) -> None:
        now, gauge = time.monotonic(), watch.gauge
        if isinstance(result, Exception):
            log.warning("could not sample a job: %r", result)
            watch.due = now + _LONGEST_REST_SECONDS
        elif watch.shards:
            samples, cost = result
            rest = min(cost * _REST_FOR_EACH_SECOND_OF_WORK, _LONGEST_REST_SECONDS)
            watch.due = now + max(_interval(_SAMPLES, now - gauge.began), rest)
            current: dict[Hashable, Sample] = {s: samples[s] for s in watch.shards if s in samples}
            gauge.add(current)
            self._enforce(watch, now)
            if self._is_report_due(watch, now):
                self._report(watch, now)
            self._poll_gpus(watch, now)
        self._wake_by(watch.due)
        self._move_on_from(watch)

    def _is_report_due(self, watch: _Watch, now: float) -> bool:
        gauge = watch.gauge
        is_urgent = watch.has_news or gauge.peak > gauge.reported_peak * _GROWTH_WORTH_A_REPORT
        interval = _REPORTS[0] if is_urgent else _interval(_REPORTS, now - gauge.began)
        return now + _SLACK_SECONDS - gauge.reported_at >= interval

    def _report(self, watch: _Watch, now: float) -> None:
        watch.has_news = False
        self._link.report(watch.gauge.report(*watch.shards[0].key, time.time(), now), lazily=True)

    def _enforce(self, watch: _Watch, now: float) -> None:
        first = watch.shards[0]
        if first.memory_group:  # a task may wait for ever for a worker that the kernel has killed
            for shard in watch.shards:
                shard.check_cgroup()
        elif self._node.config.enforce_memory or first.is_held_to_memory:
            self._hold_to_request(watch, now)

    def _hold_to_request(self, watch: _Watch, now: float) -> None:
        memory, asked = watch.gauge.memory, sum(shard.launch.memory for shard in watch.shards)
        if asked > watch.limit or memory <= asked:  # as in a cgroup, a shrink fails no job
            watch.limit = asked
        was_above, watch.was_above = watch.was_above, 0 < watch.limit < memory
        if watch.was_above and was_above:
            self._report(watch, now)  # the next attempt is sized by it
            for shard in watch.shards:
                shard.fail_for_memory(memory, watch.limit)
        elif watch.was_above:  # a fork during the sample may have been counted twice
            watch.due = 0.0

    def _poll_gpus(self, watch: _Watch, now: float) -> None:
        """One run of the tool serves all the node's jobs."""
        if not (self._node.has_real_gpus and any(shard.launch.gpus for shard in watch.shards)):
            return
        due = self._gpus_polled_at + _interval(_GPU_POLLS, now - watch.gauge.began)
        if now < max(due, self._no_gpu_poll_until):
            return
        self._gpus_polled_at, self._no_gpu_poll_until = now, math.inf
        watches = list(self._watches.values())
        by_process = any(shard.launch.gpu_shares for each in watches for shard in each.shards)
        variables = {"HEADRACE_TAG": self._node.tag("gpus.guard").decode()}  # so it is no stray
        poll = partial(gpu_loads, self._node.gpus, by_process, variables)
        self._run(Work(lambda work: poll(), partial(self._polled, watches)))

    def _polled(self, watches: list[_Watch], loads: list[GpuLoad] | Exception) -> None:
        now = time.monotonic()
        if isinstance(loads, Exception):
            if not self._gpu_tool_failed:
                log.warning("the use of GPUs is not known: %r", loads)
            self._gpu_tool_failed, self._no_gpu_poll_until = True, now + _GPU_RETRY_SECONDS
            return
        self._no_gpu_poll_until = now + min(4 * (now - self._gpus_polled_at), _GPU_RETRY_SECONDS)
        for watch in watches:
            launches = [shard.launch for shard in watch.shards]
            shared = {gpu for launch in launches for gpu, _ in launch.gpu_shares}
            own = [
                loads[gpu].of(watch.gauge.pids) if gpu in shared else loads[gpu]
                for gpu in {gpu for launch in launches for gpu in launch.gpus}
            ]
            watch.gauge.add_gpus(own, now)


def _key_of(attempt: Attempt) -> tuple[int, int]:
    job, token = attempt.key
    return job, split_token(token)[0]


def _interval(rule: tuple[float, float, float], age: float) -> float:
    least, most, part = rule
    return min(max(age * part, least), most)
