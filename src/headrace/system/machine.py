"""The cores, GPUs and memory that this process was given, perhaps less than the machine has."""

import glob
import math
import os
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

_CGROUPS = "/sys/fs/cgroup"


def find_cores() -> list[list[frozenset[int]]]:
    """For each socket its cores, and for each of those its CPUs (hardware threads)."""
    cores: dict[tuple[str, str], set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
        siblings = _read(topology / "thread_siblings_list") or str(cpu)
        cores.setdefault((_read(topology / "physical_package_id"), siblings), set()).add(cpu)
    sockets: dict[str, list[frozenset[int]]] = {}
    quota = _cpu_quota()
    for (socket, _), cpus in islice(cores.items(), math.ceil(quota) if quota else None):
        sockets.setdefault(socket, []).append(frozenset(cpus))
    return list(sockets.values())


def find_memory() -> int:
    """The machine's, or the tightest limit of this process's cgroups, in whole mebibytes."""
    files = ("memory.max", "memory.limit_in_bytes")
    limits = (_read(level / name) for level in _cgroup_levels("memory") for name in files)
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(limit) for limit in limits if limit.isdigit())]) >> 20 << 20


def own_cgroups(controller: str) -> Iterator[Path]:
    """This process's directory in each hierarchy that may have the controller."""
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            yield Path(_CGROUPS, controllers, path.lstrip("/"))


def find_gpus() -> list[str]:
    """For each logical GPU id, its name in CUDA_VISIBLE_DEVICES."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        usable = [path for path in glob.glob("/dev/nvidia[0-9]*") if os.access(path, os.W_OK)]
        return [str(index) for index in range(len(usable))]
    # As CUDA does, stop at the first entry that names no device, such as -1 or NoDevFiles.
    names = (name.strip() for name in visible.split(","))
    return list(dict.fromkeys(takewhile(_names_a_gpu, names)))


def _names_a_gpu(name: str) -> bool:
    return name.isdigit() or name.startswith(("GPU-", "MIG-"))


def _cpu_quota() -> float | None:
    """The tightest limit, in CPUs, of this process's cgroup and those above it."""
    quotas = []
    for level in _cgroup_levels("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(_read(level / name) for name in files).split()
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _cgroup_levels(controller: str) -> Iterator[Path]:
    for own in own_cgroups(controller):
        yield from (level for level in (own, *own.parents) if level.is_relative_to(_CGROUPS))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
