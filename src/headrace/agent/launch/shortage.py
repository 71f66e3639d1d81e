"""Attempts that wait to start, since the node is short of processes, memory or descriptors.

Were they to fail, each would free its cores for the next, and the whole queue would fail within
seconds. So they wait while other jobs run here, which will give back what they hold.
"""

import logging
import os
import resource
import time
from collections.abc import Callable, Collection

from headrace.agent.attempt import Attempt
from headrace.agent.link.connection import Link
from headrace.model.orders import AboutAttempt, Output
from headrace.system.reactor import Reactor, Timer

_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 1.0  # a longer wait is mentioned in the job's output
_PATIENCE_SECONDS = 10.0  # how long to wait when no job runs that could free anything
_TASK_DESCRIPTORS = 8  # the most that one task takes
_OWN_DESCRIPTORS = 16  # kept free for the spool, the link and /proc
_FAR_FROM_THE_LIMIT = 512

log = logging.getLogger(__name__)


class _Wait:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.since = time.monotonic()
        self.told = False
        self.instructions: list[AboutAttempt] = []


class Shortage:
    def __init__(
        self,
        reactor: Reactor,
        link: Link,
        tasks: Collection[int],
        start: Callable[[Attempt], None],
    ) -> None:
        """`tasks` are those that run on the node. `start` may lead to `hold` again."""
        self._reactor = reactor
        self._link = link
        self._tasks = tasks
        self._start = start
        self.waiting: dict[tuple[int, int], _Wait] = {}
        self._timer: Timer | None = None
        self._last_busy = 0.0  # when a job last ran here, or the waiting began

    def foresee(self, attempt: Attempt) -> str:
        """A reason to wait, if descriptors could run out with only some of its tasks started."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # the soft one may be a task's
        needed = _TASK_DESCRIPTORS * attempt.task_count
        most = needed + _TASK_DESCRIPTORS * len(self._tasks)
        if most + _FAR_FROM_THE_LIMIT < limit or not (needed and self._tasks):
            return ""
        try:
            if len(os.listdir("/proc/self/fd")) + needed + _OWN_DESCRIPTORS <= limit:
                return ""
        except OSError:
            pass
        return f"its agent is at the limit of {limit} open files (`ulimit -Hn`)"

    def hold(self, attempt: Attempt, cause: str) -> None:
        """Takes an attempt that has not been started."""
        if not self.waiting:
            self._last_busy = time.monotonic()
        wait = self.waiting.pop(attempt.key, None) or _Wait(attempt)
        self.waiting[attempt.key], wait.attempt = wait, attempt  # behind the others
        if not wait.told and time.monotonic() - wait.since > _QUIET_SECONDS:
            wait.told = True
            log.warning("a job waits to start: %s", cause)
            line = f"headrace: waiting to start: {cause}\n".encode()
            self._link.report(Output(*attempt.key, time.time(), attempt.first_task, 2, line))
        self._retry_in(_RETRY_SECONDS)

    def release(self, key: tuple[int, int]) -> list[AboutAttempt]:
        """Ends the attempt's wait, and returns the instructions that came for it meanwhile."""
        wait = self.waiting.pop(key)
        self.retry_soon()
        return wait.instructions

    def retry_soon(self) -> None:
        """Call when a job has ended."""
        if self.waiting:
            self._last_busy = time.monotonic()
            self._retry_in(0)

    def _retry_in(self, seconds: float) -> None:
        if self._timer and self._timer.callback:
            if seconds:
                return
            self._timer.cancel()
        self._timer = self._reactor.after(seconds, self._retry)

    def _retry(self) -> None:
        if self._tasks:
            self._last_busy = time.monotonic()
        # Try one at a time, since it may well fail again.
        wait = next((wait for wait in self.waiting.values() if not wait.attempt.stalled), None)
        if wait and not wait.attempt.starting:
            wait.attempt.may_wait = time.monotonic() - self._last_busy < _PATIENCE_SECONDS
            self._start(wait.attempt)
        if self.waiting:
            self._retry_in(_RETRY_SECONDS)
