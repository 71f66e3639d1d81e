"""A small event loop over descriptors and monotonic timers.

The manager must see all waiting input before it commits once, so it needs a loop that it turns
by hand. With nothing to do, a turn sleeps in the kernel.
"""

import heapq
import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterable
from itertools import count

READ, WRITE = select.EPOLLIN, select.EPOLLOUT

_LONGEST_SLEEP_SECONDS = 86400.0  # epoll takes no more than about 24 days


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Reactor:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._timer_order = count()
        self._tidy_above = 1024

    def watch(self, fd: int, callback: Callable[[], object], events: int = READ) -> None:
        """Calls back while the descriptor is ready, and now and then when it is not."""
        if fd in self._callbacks:
            self._epoll.modify(fd, events)
        else:
            self._epoll.register(fd, events)
        self._callbacks[fd] = callback

    def unwatch(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._epoll.unregister(fd)

    def after(self, seconds: float, callback: Callable[[], object]) -> Timer:
        if len(self._timers) > self._tidy_above:  # most time limits are cancelled, not reached
            self._timers = sorted(entry for entry in self._timers if entry[2].callback)
            self._tidy_above = 2 * len(self._timers) + 1024
        timer = Timer(callback)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._timer_order), timer))
        return timer

    def bell(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Returns a function by which any thread can have the loop call back."""
        fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

        def answer() -> None:
            os.eventfd_read(fd)
            callback()

        self.watch(fd, answer)
        return lambda: os.eventfd_write(fd, 1)

    def on_signals(self, numbers: Iterable[int], callback: Callable[[int], object]) -> None:
        """Delivers signals between callbacks, never within one."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

        def deliver() -> None:
            for number in set(os.read(reader, 65536)):
                callback(number)

        self.watch(reader, deliver)

    def wait(self, longest: float = math.inf) -> list[tuple[int, int]]:
        """Sleeps until a descriptor is ready or a timer is due."""
        timers = self._timers
        while timers and timers[0][2].callback is None:
            heapq.heappop(timers)
        timeout = timers[0][0] - time.monotonic() if timers else _LONGEST_SLEEP_SECONDS
        return self._epoll.poll(max(0, min(timeout, longest, _LONGEST_SLEEP_SECONDS)), 256)

    def dispatch(self, ready: list[tuple[int, int]]) -> None:
        for fd, _ in ready:
            if callback := self._callbacks.get(fd):
                callback()
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            timer = heapq.heappop(self._timers)[2]
            callback, timer.callback = timer.callback, None
            if callback:
                callback()
