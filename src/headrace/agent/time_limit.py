"""An attempt's time limit and the warning before it. Neither comes nearer while it is suspended."""

import time
from collections.abc import Callable

from headrace.system.frozen_time import time_frozen
from headrace.system.reactor import Reactor, Timer


class TimeLimit:
    def __init__(
        self,
        reactor: Reactor,
        began: float,
        notice: float | None,
        on_warning: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        """`notice` is how long before the end it warns."""
        self._reactor = reactor
        self._notice = notice
        self._on_warning, self._on_end = on_warning, on_end
        self._began = began
        self._frozen_before = 0.0
        self._seconds = 0.0
        self._paused_at: float | None = None
        self._timers: list[Timer] = []
        self._warned = False

    def set(self, seconds: float) -> None:
        """Counted from the start, with the suspensions so far. 0 is no limit."""
        self.cancel()
        self._seconds, self._frozen_before = seconds, time_frozen()
        if seconds and self._paused_at is None:
            left = self._left()
            self._timers = [self._reactor.after(left, self._end)]
            if self._notice is not None:
                self._warned &= left <= self._notice  # warn again if the limit was extended
                self._timers.append(self._reactor.after(left - self._notice, self._warn))

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = time.monotonic()
        self.cancel()

    def go_on(self) -> None:
        if self._paused_at is not None:
            paused, self._paused_at = time.monotonic() - self._paused_at, None
            self.set(self._seconds and self._seconds + paused)

    def cancel(self) -> None:
        while self._timers:
            self._timers.pop().cancel()

    def _left(self) -> float:
        return self._began + self._seconds - time.monotonic()

    def _was_put_off(self) -> bool:
        """By a suspension of the job that encloses the agent, of which its manager tells later."""
        if more := time_frozen() - self._frozen_before:
            self.set(self._seconds + more)
        return bool(more)

    def _warn(self) -> None:
        if not (self._was_put_off() or self._warned):
            self._warned = True
            self._on_warning()

    def _end(self) -> None:
        if not self._was_put_off():
            self._on_end()
