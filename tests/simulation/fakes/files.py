"""A file system that stalls, and the agent's threads, which are all that may touch it."""

import signal
from functools import partial
from types import SimpleNamespace

from greenlet import getcurrent, greenlet

from headrace.agent import workers
from headrace.formats.jobid import JobID

from simulation.fakes.daemon import this_daemon

_NO_USAGE = SimpleNamespace(ru_utime=0.0, ru_stime=0.0, ru_maxrss=0)


class Workers(workers.Workers):
    """The real pool, with a greenlet in the place of each thread."""

    def _hire(self):
        return _Inbox(self._perform)


class _Inbox:
    def __init__(self, perform):
        self._perform = perform

    def put(self, work):
        agent = this_daemon()
        thread = greenlet(partial(self._perform, work, 0), parent=agent)
        thread.daemon = agent
        thread.switch() if agent.world.chance(0.5) else agent.post(thread.switch)


def _seconds_of_stall(agent, job):
    """Not every job has its files on the mount that hangs."""
    seconds = agent.machine.files_stalled_until - agent.world.now
    if seconds <= 0 or agent.world.chance(0.3):
        return 0
    agent.world.note(agent, "file stalls", (job, seconds))
    agent.machine.cluster.judge.stalled.add(job)
    return seconds


def touch_a_file_of(job):
    agent, thread = this_daemon(), getcurrent()
    assert thread is not agent, "the agent's loop touches a job's file"
    if seconds := _seconds_of_stall(agent, job):
        agent.world.after(seconds, agent.post, thread.switch)
        agent.switch()


def find_program(invocation, directory=None, about_to=None):
    if about_to:  # a prolog or an epilog is the node's own
        touch_a_file_of(int(JobID(invocation.variables[b"FLUX_JOB_ID"].decode())))
    return invocation.arguments[0]


class FileWriter:
    """The process that writes a job's labelled output. It ends once the file has taken it all."""

    def __init__(self, job, on_change):
        self._agent, self._job, self._on_change = this_daemon(), job, on_change
        self.pid, self.stalled = next(self._agent.world.pids), False

    def close(self):
        agent = self._agent
        seconds = _seconds_of_stall(agent, self._job)
        agent.world.after(seconds, self._exit, 0)
        if seconds > workers.STALL_SECONDS:
            agent.world.after(workers.STALL_SECONDS, agent.post, self._stall)

    def ended(self, status):
        self.pid, self.stalled = 0, False
        return ""

    def abandon(self):
        self._exit(signal.SIGKILL)
        self.ended(signal.SIGKILL)

    def _stall(self):
        if self.pid:
            self.stalled = True
            self._on_change()

    def _exit(self, status):
        if self.pid:
            self._agent.zombies.append((self.pid, status, _NO_USAGE))
            self._agent.signal(signal.SIGCHLD)
