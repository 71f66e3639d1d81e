"""A manager or an agent. Its own `run` loop is a greenlet, which gives way where it would sleep."""

from collections import deque

from greenlet import getcurrent, greenlet


def this_daemon():
    """The one that runs now, or whose thread does."""
    return getattr(getcurrent(), "daemon", getcurrent())


class InjectedError(Exception):
    """Stands for any error that the product does not expect."""


class Gone(BaseException):
    """Unwinds a daemon that has been killed, or has called `_exit`."""


class Daemon(greenlet):
    def __init__(self, machine, role, main):
        # It gives way to the world's loop, even if another daemon started it.
        starter = this_daemon()
        super().__init__(parent=starter.parent if isinstance(starter, Daemon) else starter)
        self.machine, self.world, self.role = machine, machine.world, role
        self.pid = next(self.world.pids)
        self.alive = True
        self.at_exit = []  # what the kernel does when it goes
        self.on_signal = None
        self.zombies = deque()
        self.has_stalled = False
        self.mail = deque()  # callbacks for its reactor
        self._main = main
        self._stalled_until = 0.0
        self._alarm = None  # identifies the one wake-up that counts
        self._roused = False
        self._wake_in(self.world.span(0.001, 0.1))

    def __str__(self):
        return f"{self.role}:{self.pid}"

    def run(self):
        try:
            self.world.note(self, "exit", self._main())
        except Gone:
            pass
        finally:
            self._end()

    def sleep(self, seconds):
        """Even a turn that does not wait takes time, in which more input can gather."""
        self.machine.cluster.judge.at_rest(self)
        self._roused = bool(self.mail) or seconds <= 0
        self._wake_in(self._latency() + (0 if self._roused else seconds))
        self.parent.switch()
        assert self.world.now >= self._stalled_until, "a stalled daemon ran"

    def post(self, callback):
        if self.alive:
            self.mail.append(callback)
            if not self._roused:
                self._roused = True
                self._wake_in(self._latency())

    def signal(self, number):
        self.post(lambda: self.on_signal(number))

    def boundary(self, name):
        """A moment at which an effect leaves the process, so that a crash before it differs."""
        if not self.alive:
            raise Gone
        self.world.on_boundary(name)

    def stall(self, seconds):
        self.has_stalled = True
        self._stalled_until = max(self._stalled_until, self.world.now + seconds)

    def kill(self):
        if self is this_daemon():
            self._end()
            raise Gone
        if self.alive:
            self._end()
            self.throw(Gone) if self else None  # false until it has started

    def _end(self):
        self.alive = False
        while self.at_exit:
            self.at_exit.pop()()

    def _latency(self):
        return self.world.span(0.00002, 0.002)

    def _wake_in(self, seconds):
        self._alarm = alarm = object()
        self.world.after(seconds, self._wake, alarm)

    def _wake(self, alarm):
        if self.alive and alarm is self._alarm:
            if self.world.now < self._stalled_until:
                self._wake_in(self._stalled_until - self.world.now + self._latency())
            else:
                self.switch()
