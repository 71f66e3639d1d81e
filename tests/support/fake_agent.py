"""The agents of the model. They obey orders and make reports, and start no process."""

import signal

from headrace.model.orders import (
    PREFETCH_KEEPS_SECONDS,
    Exited,
    Launch,
    Matched,
    PassOn,
    PrefetchedLaunch,
    Raised,
    Rebind,
    Recall,
    Resume,
    Returned,
    RunScript,
    ScriptEnded,
    SetDuration,
    Signal,
    Started,
    Suspend,
    Terminate,
    may_follow,
    split_token,
)


def key_of(order):
    """The job's id, or for a shard that growth or a pool of workers added, the id and the shard."""
    shard = split_token(order.attempt)[1]
    return (order.job, shard) if shard else order.job


class FakeAgent:
    """One incarnation. Its tasks run until they are told to exit, or are terminated."""

    def __init__(self, model, node):
        self._model = model
        self.node = node
        self.linked = self.welcomed = False
        self.running = {}  # by `key_of`, the launch
        self.prefetched = []
        self._keeps_until = {}
        self._stopped = set()
        self.scripts = {}  # by `key_of`, the order
        self.bound = {}
        self.durations = {}
        self.signals = []
        self.in_grace = set()
        self.suspended = set()  # by `key_of`
        self.inbox = []  # pairs of the number of reports committed, and orders
        self.reports = []  # all that it ever made
        self.sent = self.acknowledged = 0

    def obey(self):
        inbox, self.inbox = self.inbox, []
        for self.acknowledged, orders in inbox:
            for order in orders:
                if isinstance(order, PrefetchedLaunch):
                    self.prefetched.append(order)
                    self._keeps_until[order.job] = self._model.now + PREFETCH_KEEPS_SECONDS
                elif isinstance(order, Recall):
                    self.prefetched = [p for p in self.prefetched if p.job not in order.jobs]
                    self.reports.append(Returned(order.token))
                elif isinstance(order, PassOn):
                    if (held := self.running.get(order.job)) and held.attempt == order.attempt:
                        held.stream = order.stream
                else:
                    self._obey(order)

    def _hand_over(self, ended, code):
        heir = next((launch for launch in self.prefetched if launch.stream == ended.stream), None)
        if not heir or not may_follow(heir, ended, succeeded=not code):
            return
        if self._model.now <= self._keeps_until[heir.job]:
            self.prefetched.remove(heir)
            heir.cores, heir.gpus, self.reports[-1].successor = ended.cores, ended.gpus, heir.job
            self._start(heir)

    def _start(self, launch):
        self._model.note_launch(self.node.whole.rank, launch)
        self.running[key_of(launch)] = launch
        self.suspended.discard(key_of(launch))
        self.durations[key_of(launch)] = launch.duration

    def exit(self, job_id, code=0, peak_mem=0):
        launch = self.running.pop(job_id)
        self._report_exit(launch, code, interrupted=(job_id, launch.attempt) in self.in_grace)
        self.reports[-1].peak_mem = peak_mem
        if (job_id, launch.attempt) not in self.in_grace | self._stopped:
            self._hand_over(launch, code)

    def fail(self, job_id, kind, note=""):
        launch = self.running[job_id]
        self._stopped.add((job_id, launch.attempt))
        self.reports.append(Raised(launch.job, launch.attempt, self._model.now, kind, note))

    def end_script(self, job_id, code=0):
        order = self.scripts.pop(job_id)
        ending = order.kind, code << 8, f"exited with code {code}"
        self.reports.append(ScriptEnded(order.job, order.attempt, self._model.now, *ending))

    def _has_ended(self, order):
        return any(
            isinstance(report, ScriptEnded)
            and (report.job, report.attempt, report.kind) == (order.job, order.attempt, order.kind)
            for report in self.reports[self.acknowledged :]
        )

    def match(self, job_id, rule):
        attempt = self.running[job_id].attempt
        self.reports.append(Matched(job_id, attempt, self._model.now, rule, "a line"))

    def _obey(self, order):
        key = key_of(order)
        if (held := self.running.get(key)) and held.attempt != order.attempt:
            assert not isinstance(order, Launch), "two attempts of a job at once"
            return
        match order, key in self.running:
            case Launch(), False if not self._has_exited(order):
                self._start(order)
                self.reports.append(Started(order.job, order.attempt, self._model.now))
            case RunScript(), _ if not self._has_ended(order):
                if key not in self.scripts:
                    self._model.note_launch((self.node.whole.rank, order.kind), order)
                self.scripts[key] = order
            case Terminate(), True if not (order.grace and self._model.lingering):
                self._report_exit(self.running.pop(key), 128 + order.number, interrupted=True)
            case Terminate(), True:
                self.in_grace.add((key, order.attempt))
            case Terminate(), False if not self._has_exited(order):
                if key in self.scripts and self.scripts[key].kind == "prolog":
                    del self.scripts[key]
                self._report_exit(order, 128 + order.number, interrupted=True)
            case _, True:
                self._steer(key, order)

    def _steer(self, key, order):
        match order:
            case Signal():
                self.signals.append((order.job, signal.Signals(order.number)))
            case SetDuration():
                self.durations[key] = order.duration
            case Suspend():
                self.suspended.add(key)
            case Resume():
                self.suspended.discard(key)
            case Rebind():
                self.bound[key] = order.cores

    def _report_exit(self, order, code, interrupted=False):
        report = Exited(order.job, order.attempt, self._model.now, code << 8, 1024, 0.5)
        report.interrupted = interrupted
        self.reports.append(report)

    def _has_exited(self, order):
        """Like a real agent, it forgets an attempt once the exit is committed."""
        return any(
            isinstance(report, Exited)
            and (report.job, report.attempt) == (order.job, order.attempt)
            for report in self.reports[self.acknowledged :]
        )
