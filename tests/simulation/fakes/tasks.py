"""The processes of jobs and scripts. Each knows only what a real one would be given."""

import errno
import json
import os
import signal
from types import SimpleNamespace

from headrace.agent.launch import placement
from headrace.agent.launch import program as real_program
from headrace.agent.launch.spawn import TAG_VARIABLE
from headrace.agent.measure.processes import Process
from headrace.formats.jobid import JobID

from simulation.fakes.daemon import InjectedError, this_daemon


def program(kind, seconds, failing=0.0, lines=0, stubborn=False, **notes):
    """The command of a fake program. `failing` is a chance, and `notes` are for the judge."""
    habits = {"seconds": seconds, "failing": failing, "lines": lines, "stubborn": stubborn}
    return [kind, json.dumps(habits | notes)]


class Freezable:
    """What is due while it is frozen happens that much later. So does a signal."""

    frozen_at, time_frozen = None, 0.0
    began, memory, busy_cores = 0.0, 2**20, 0.5

    @property
    def cpu_time(self):
        return 0.001 + (self._time_run() - self.began) * self.busy_cores

    def usage(self):
        return SimpleNamespace(ru_utime=self.cpu_time, ru_stime=0.0, ru_maxrss=self.memory >> 10)

    def freeze(self):
        if self.frozen_at is None:
            self.frozen_at, self._put_off = self.world.now, []

    def thaw(self):
        if self.frozen_at is not None:
            self.time_frozen += self.world.now - self.frozen_at
            self.frozen_at = None
            for action in self._put_off:
                action()

    def after_running(self, seconds, action, *arguments):
        due = self._time_run() + seconds

        def check():
            if self.frozen_at is not None:
                self._put_off.append(
                    lambda: self.world.after(max(0, due - self._time_run()), check)
                )
            elif (left := due - self._time_run()) > 1e-6:
                self.world.after(left, check)
            else:
                action(*arguments)

        self.world.after(seconds, check)

    def _time_run(self):
        return (self.world.now if self.frozen_at is None else self.frozen_at) - self.time_frozen


class Freezer:
    def __init__(self, group, guard_tag):
        self._tasks = []

    def freeze(self, roots):
        agent = this_daemon()
        self._tasks = [task for pid in sorted(roots()) if (task := agent.machine.tasks.get(pid))]
        for task in self._tasks:
            agent.world.reached["task frozen"] += 1
            task.freeze()

    def thaw(self):
        for task in self._tasks:
            task.thaw()

    def remove(self):
        pass


class Task(Freezable):
    def __init__(self, parent, order):
        arguments, environment = order.invocation.arguments, order.invocation.variables
        self.parent, self.machine, self.world = parent, parent.machine, parent.world
        self.pid = next(self.world.pids)
        self.kind, self.habits = arguments[0].decode(), json.loads(arguments[1])
        if environment.get(b"HEADRACE_ALTERNATIVE") == b"1":
            self.habits["limit"] = self.habits["other_limit"]
        self.job = int(JobID(environment[b"FLUX_JOB_ID"].decode()))
        self.attempt = int(environment[b"HEADRACE_ATTEMPT"])
        self.rank = int(environment.get(b"FLUX_TASK_RANK", -1))
        self.tag = environment[TAG_VARIABLE].decode()
        self.cpus = set(order.cpus or ())
        gpus = environment.get(b"CUDA_VISIBLE_DEVICES", b"-1")
        names = [] if gpus == b"-1" else gpus.split(b",")
        shares = list(
            map(float, filter(None, environment.get(b"HEADRACE_GPU_SHARE", b"").split(b",")))
        )
        self.gpu_shares = dict(zip(names, shares, strict=False))
        self.gpus = set(names).difference(self.gpu_shares)  # those that it has whole
        self.began, self.status, self.printed = self.world.now, None, b""
        self._stdout, self.is_ending = order.descriptors[1], False
        self.memory = self.habits.get("memory", self.memory)

    def __str__(self):
        return f"{self.kind} {self.job}.{self.attempt}.{self.rank} on {self.machine}"

    def start(self):
        world, habits = self.world, self.habits
        self.machine.tasks[self.pid] = self
        seconds = habits["seconds"] * world.span(0.5, 2)
        for _ in range(habits["lines"]):
            self.after_running(seconds * world.random.random(), self._print)
        self.after_running(seconds, self.end, world.chance(habits["failing"]) << 8)

    def signal(self, number):
        self.machine.cluster.judge.signaled(self, number)
        self.is_ending |= number in (signal.SIGTERM, signal.SIGKILL)
        if number == signal.SIGKILL or not (number == signal.SIGCONT or self.habits["stubborn"]):
            self.after_running(self.world.span(1e-5, 0.02), self.end, int(number))

    def end(self, status):
        if self.status is None:
            self.status, self.used = status, self.cpu_time
            del self.machine.tasks[self.pid]
            self.world.note(self.machine, "process ends", f"{self}: {status}")
            self.machine.cluster.judge.ended(self)
            self.parent.zombies.append((self.pid, status, self.usage()))
            self.parent.signal(signal.SIGCHLD)

    def _print(self):
        if self.status is None:
            # A long line now and then makes the spool move on to another file.
            padding = b"." * 150_000 if self.world.chance(0.01) else b""
            line = b"line at %d%s\n" % (len(self.printed), padding)
            self.printed += line
            self._stdout(line)


def spawn(order, own_cpus=()):
    agent = this_daemon()
    cluster = agent.machine.cluster
    agent.boundary("before a spawn")
    if own_cpus:  # a job's task, and not a script
        _perhaps_raise("a spawn")
    if agent.world.chance(cluster.fork_failure):
        agent.world.note(agent, "fork fails")
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    task = cluster.task_type(agent, order)
    agent.world.note(agent, f"{task.kind} starts", task)
    cluster.judge.started(task)
    task.start()
    agent.boundary("after a spawn")
    return task.pid


def _perhaps_raise(where):
    agent = this_daemon()
    if agent.world.chance(agent.machine.cluster.start_error):
        agent.world.note(agent, f"{where} raises")
        raise InjectedError(where)


class Program(real_program.Program):
    def __init__(self, *arguments):
        if this_daemon().world.chance(0.2):  # it fails every job of the template
            _perhaps_raise("reading a jobspec")
        super().__init__(*arguments)


class Placement(placement.Placement):
    def __init__(self, *arguments):
        _perhaps_raise("placing a task")
        super().__init__(*arguments)


def rebind_sessions(cpus):
    agent = this_daemon()
    for pid in cpus.keys() & agent.machine.tasks.keys():
        agent.world.reached["task rebound"] += 1
        agent.machine.tasks[pid].cpus = set(cpus[pid])


def descendants(roots):
    tasks = this_daemon().machine.tasks
    return [
        Process(pid, 0, False, task.cpu_time, task.memory, 0, 0, task.memory)
        for pid in sorted(roots)
        if (task := tasks.get(pid))
    ]


def kill_leftovers(incarnation):
    agent = this_daemon()
    for task in list(agent.machine.tasks.values()):
        if task.tag.startswith(f"{incarnation}."):
            agent.world.reached["leftover killed"] += 1
            task.end(signal.SIGKILL)


class Strays:
    """No fake task leaves a process behind."""

    def notice(self, tasks, attempts):
        pass

    def of(self, attempt):
        return []

    def reaped(self, pid):
        return None

    def clear(self, attempt):
        return True
