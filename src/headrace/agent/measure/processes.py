"""What processes use, from /proc (see proc(5)). Reading there may block, so this is for a thread.

Memory means anonymous, shared and swapped pages. Pages of files are left out, since the kernel can
drop them.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags
_SIZES = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_NEGLIGIBLE_SHARE = 0.05


class Process(NamedTuple):
    pid: int
    parent: int
    is_fork: bool  # it runs its parent's program, and so shares pages with it
    cpu_time: float  # with that of the children that it has waited for
    memory: int  # as if it shared nothing
    shared: int  # the part of that which is shared memory
    mapped: int  # pages of files
    peak_rss: int  # with pages of files


def descendants(roots: Iterable[int]) -> list[Process]:
    """With the roots. Parents are read first, so a child that ends is never counted twice."""
    found: dict[int, Process] = {}
    todo = list(roots)
    while todo:
        if (pid := todo.pop()) not in found:
            with contextlib.suppress(OSError):
                found[pid] = _process(pid)
                todo += children_of(pid)
    return list(found.values())


def children_of(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # a kernel without CONFIG_PROC_CHILDREN
        import psutil

        return [
            process.pid for process in psutil.process_iter(["ppid"]) if process.info["ppid"] == pid
        ]
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                children += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return children


def memory_of(processes: Sequence[Process]) -> int:
    """Counts a page once, however many of them share it.

    For that the kernel has to walk a process's pages, so it is asked only about those that share.
    """
    by_pid = {process.pid: process for process in processes}
    # Between a vfork and its exec, a child has its parent's very memory.
    own = [each for each in processes if not _is_twin(each, by_pid.get(each.parent))]
    if len(own) == 1:
        return own[0].memory
    forks = [process for process in own if process.is_fork and process.parent in by_pid]
    related = {pid for fork in forks for pid in (fork.pid, fork.parent)}
    return sum(
        _share_of(process)
        if process.is_fork
        or process.pid in related
        or process.shared > _NEGLIGIBLE_SHARE * process.memory
        else process.memory
        for process in own
    )


def own_peak() -> int:
    """The most that this process has had since its exec."""
    return _sizes("/proc/self/status")[b"VmHWM"]


def _is_twin(process: Process, parent: Process | None) -> bool:
    """The thread that has called vfork sleeps in state D meanwhile."""
    if not (parent and process.is_fork and process.mapped == parent.mapped):
        return False
    with contextlib.suppress(OSError):
        threads = f"/proc/{parent.pid}/task"
        return any(_stat(f"{threads}/{each}")[0] == b"D" for each in os.listdir(threads))
    return False


def _share_of(process: Process) -> int:
    try:
        sizes = _sizes(f"/proc/{process.pid}/smaps_rollup")
    except (PermissionError, FileNotFoundError):  # it is not dumpable, or the kernel is too old
        return process.memory if os.path.exists(f"/proc/{process.pid}") else 0
    except OSError:  # it has ended
        return 0
    if b"Pss_Anon" in sizes:
        return sizes[b"Pss_Anon"] + sizes[b"Pss_Shmem"] + sizes[b"SwapPss"]
    return min(sizes.get(b"Pss", 0) + sizes.get(b"SwapPss", 0), process.memory)  # before Linux 5.3


def _process(pid: int) -> Process:
    fields = _stat(f"/proc/{pid}")
    size = _sizes(f"/proc/{pid}/status").get  # a zombie has none
    return Process(
        pid,
        parent=int(fields[1]),
        is_fork=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        cpu_time=sum(map(int, fields[11:15])) / _TICKS_A_SECOND,
        memory=size(b"RssAnon", 0) + size(b"RssShmem", 0) + size(b"VmSwap", 0),
        shared=size(b"RssShmem", 0),
        mapped=size(b"RssFile", 0),
        peak_rss=size(b"VmHWM", 0),
    )


def _stat(directory: str) -> list[bytes]:
    """The fields after its name, which may hold anything."""
    return _read(f"{directory}/stat").rpartition(b") ")[2].split()


def _sizes(path: str) -> dict[bytes, int]:
    return {name: int(kibibytes) << 10 for name, kibibytes in _SIZES.findall(_read(path))}


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
