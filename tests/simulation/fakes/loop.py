"""The clock, epoll and threads, as the running daemon sees them."""

from concurrent.futures import Future

from headrace.system.reactor import Reactor

from simulation.fakes.daemon import this_daemon

_MAILBOX = -1  # the one descriptor that is ever ready


class Time:
    @staticmethod
    def time():
        return this_daemon().machine.wall_time

    @staticmethod
    def monotonic():
        return this_daemon().world.now

    @staticmethod
    def thread_time():
        return 0.0


class Epoll:
    def register(self, fd, events):
        assert fd == _MAILBOX, "the product watches a real descriptor, which needs a fake"

    def poll(self, seconds, most):
        daemon = this_daemon()
        daemon.sleep(seconds)
        return [(_MAILBOX, 0)] if daemon.mail else []


class Select:
    epoll = Epoll


class VirtualReactor(Reactor):
    """The timers and the dispatch are the real ones."""

    def __init__(self):
        super().__init__()
        self._daemon = this_daemon()
        self.watch(_MAILBOX, self._read_mail)

    def bell(self, callback):
        return lambda: self._daemon.post(callback)

    def on_signals(self, numbers, callback):
        self._daemon.on_signal = callback

    def _read_mail(self):
        mail = self._daemon.mail
        for _ in range(len(mail)):
            mail.popleft()()


class Threads:
    """Does the work at once. The loop hears of it in a later turn, as it would from a thread."""

    def __init__(self, *_):
        pass

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def shutdown(self, **_):
        pass
