"""The `os` module of a daemon. Files are real, and all that concerns processes is not."""

import builtins
import contextlib
import errno
import io
import os
from functools import partial

from simulation.fakes.daemon import this_daemon


class Os:
    def __init__(self):
        vars(self).update({k: v for k, v in vars(os).items() if not hasattr(Os, k)})
        self.environ, self.environb = {}, {}
        for name in ("chdir", "fsync", "fdatasync", "sched_setaffinity"):
            setattr(self, name, lambda *_: None)

    def getpid(self):
        return this_daemon().pid

    def urandom(self, size):
        return this_daemon().world.random.randbytes(size)

    def sched_getaffinity(self, pid):
        return set(range(this_daemon().machine.cluster.scenario.cores))

    def _exit(self, status):
        this_daemon().kill()

    def kill(self, pid, number):
        raise AssertionError("the product signals a real process, which needs a fake")

    def killpg(self, pid, number):
        if task := this_daemon().machine.tasks.get(pid):
            task.signal(number)

    def wait4(self, pid, options):
        zombies = this_daemon().zombies
        return zombies.popleft() if zombies else (0, 0, None)

    def waitid(self, kind, pid, options):
        daemon = this_daemon()
        if pid not in daemon.machine.tasks and all(pid != each for each, *_ in daemon.zombies):
            raise ChildProcessError

    def chmod(self, path, mode):
        with contextlib.suppress(FileNotFoundError):  # a socket, which is not really there
            os.chmod(path, mode)

    def open(self, *arguments):
        fd = os.open(*arguments)
        daemon, inode = this_daemon(), os.fstat(fd).st_ino
        daemon.machine.cluster.descriptors[fd] = daemon, inode
        daemon.at_exit.append(partial(_close_if_still_open, daemon, fd, inode))
        return fd

    def dup(self, fd):
        return self.open(f"/proc/self/fd/{fd}", os.O_RDWR)

    def pwrite(self, fd, data, offset):
        daemon = this_daemon()
        daemon.boundary("before a spool write")
        if daemon.machine.disk_is_full:
            daemon.world.note(daemon, "spool write fails")
            if not (room := daemon.world.random.choice([0, len(data) // 2])):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            data = data[:room]
        written = os.pwrite(fd, data, offset)
        daemon.boundary("after a spool write")
        return written


def _close_if_still_open(daemon, fd, inode):
    descriptors = daemon.machine.cluster.descriptors
    if descriptors.get(fd) == (daemon, inode):
        del descriptors[fd]
        with contextlib.suppress(OSError):
            if os.fstat(fd).st_ino == inode:
                os.close(fd)


def open_file(path, *arguments, **options):
    if path == "/proc/sys/kernel/random/boot_id":
        return io.StringIO(f"boot{this_daemon().machine.boots}")
    return builtins.open(path, *arguments, **options)


def find_cores():
    """One socket, and one CPU to a core, so that a task's binding shows its cores."""
    return [[frozenset([cpu]) for cpu in range(this_daemon().machine.cluster.scenario.cores)]]


class Inert:
    """Stands for a module or class whose calls make no difference to the simulation."""

    def __init__(self, *_):
        pass

    def __getattr__(self, name):
        return lambda *_, **__: ""


class GarbageCollector(Inert):
    def get_count(self):
        return 0, 0, 0
