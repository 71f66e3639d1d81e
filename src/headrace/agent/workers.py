"""Threads for whatever touches a job's paths, since any such call may never return.

The loop hands a `Work` to `run`, and gets its result from `collect`. All of the agent's state stays
with the loop. Work that takes long stops counting against the limit on threads, so stalled jobs
never keep another from its turn.

A task inherits its binding, so the thread that starts it has to be on its core, and afterwards
queues there behind it. That is the other reason why the loop starts none itself.
"""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from queue import SimpleQueue
from typing import Any

from headrace.agent.launch.spawn import kill_unstarted, stop_lending_to
from headrace.system.reactor import Reactor

STALL_SECONDS = 1.0  # a wait for a file is made known after this long

_MOST_BRISK = 16  # threads whose work has only just begun
_BRISK_SECONDS = 0.05


class AbandonedError(Exception):
    """Ends work whose result nobody waits for any more."""


class Work:
    def __init__(
        self,
        function: Callable[["Work"], object],
        done: Callable[[Any], None],
        on_stall: Callable[[], None] = lambda: None,
        quiet: bool = False,
    ) -> None:
        """`done` gets what the function returned or raised, even if the work was abandoned.

        `on_stall` is called whenever `stalled` changes.
        The success of `quiet` work does not wake the loop, which has no use for it yet.
        """
        self.function, self.done, self.on_stall, self.quiet = function, done, on_stall, quiet
        self.activity: tuple[str, str | bytes] = "get", "a thread"
        self.stalled = self.abandoned = False
        self.since = time.monotonic()
        self.thread_id = 0

    def about_to(self, verb: str, path: str | bytes) -> None:
        """The function calls this before each step that could block."""
        if self.abandoned:
            raise AbandonedError
        self.activity, self.since = (verb, path), time.monotonic()

    def abandon(self) -> None:
        """A thread cannot be stopped, but it takes no further step."""
        self.abandoned = True
        kill_unstarted(self.thread_id)


_Inbox = SimpleQueue[Work]


class Workers:
    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._wake = reactor.bell(self.collect)
        self._results: SimpleQueue[tuple[Work, object]] = SimpleQueue()
        self._backlog: deque[tuple[Work, Hashable]] = deque()
        self._under_way: dict[Work, tuple[_Inbox, Hashable]] = {}
        self._brisk: set[Work] = set()
        # Each with the binding that it had last. None ever ends: a task may have asked the kernel
        # to kill it along with the thread that started it.
        self._idle: dict[_Inbox, Hashable] = {}
        self._watching = self._eager = False
        if inbox := self._hire():  # now, while the user has processes to spare
            self._idle[inbox] = None

    @property
    def busy(self) -> bool:
        return bool(self._under_way or self._backlog)

    def run(self, work: Work, binding: Hashable = None) -> None:
        """Prefers a thread that has the same CPU binding already."""
        self._backlog.append((work, binding))
        self._hand_out()
        if not self._watching:
            self._watching = True
            self._reactor.after(_BRISK_SECONDS, self._watch)

    def hurry(self) -> None:
        """Has quiet work wake the loop after all. A `collect` must follow before it sleeps."""
        self._eager = True

    def collect(self) -> None:
        while not self._results.empty():
            work, result = self._results.get()
            inbox, binding = self._under_way.pop(work)
            self._idle[inbox] = binding
            self._brisk.discard(work)
            self._eager &= self.busy
            work.done(result)
        if self._backlog:
            self._hand_out()

    def _hand_out(self) -> None:
        while self._backlog:
            work, binding = self._backlog[0]
            if len(self._brisk) >= _MOST_BRISK or not (inbox := self._thread_for(binding)):
                self._eager = True
                if not self._results.empty():
                    self._wake()
                return
            self._backlog.popleft()
            self._under_way[work] = inbox, binding
            self._brisk.add(work)
            inbox.put(work)

    def _thread_for(self, binding: Hashable) -> _Inbox | None:
        for inbox, its_binding in self._idle.items():
            if its_binding == binding or its_binding is None:
                del self._idle[inbox]
                return inbox
        if len(self._idle) + len(self._brisk) < _MOST_BRISK and (hired := self._hire()):
            return hired
        return self._idle.popitem()[0] if self._idle else None

    def _watch(self) -> None:
        self.collect()
        now = time.monotonic()
        self._brisk = {work for work in self._brisk if now - work.since < _BRISK_SECONDS}
        self._hand_out()
        waiting = [*self._under_way, *(work for work, _ in self._backlog)]
        for work in waiting:
            if work.stalled != (now - work.since >= STALL_SECONDS):
                work.stalled, work.quiet = not work.stalled, False
                stop_lending_to(work.thread_id)
                work.on_stall()
        self._watching = self.busy
        if self._watching:
            self._reactor.after(_BRISK_SECONDS, self._watch)

    def _hire(self) -> _Inbox | None:
        inbox: _Inbox = SimpleQueue()
        try:
            threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        except RuntimeError:  # the user has no process to spare
            return None
        return inbox

    def _serve(self, inbox: _Inbox) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        thread_id = threading.get_native_id()
        while True:
            self._perform(inbox.get(), thread_id)

    def _perform(self, work: Work, thread_id: int) -> None:
        work.thread_id = thread_id
        try:
            result = work.function(work)
        except Exception as error:
            result, work.quiet = error, False
        work.thread_id = 0
        self._results.put((work, result))
        if self._eager or not work.quiet:
            self._wake()
