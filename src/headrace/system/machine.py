"""The cores and GPUs that this process was given, which may be fewer than the machine has."""

import glob
import math
import os
from itertools import takewhile
from pathlib import Path


def find_cores() -> list[frozenset[int]]:
    """For each logical core id, the CPUs (hardware threads) of that core."""
    cores: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _read(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        cores.setdefault(siblings or str(cpu), set()).add(cpu)
    found = [frozenset(cpus) for cpus in cores.values()]
    quota = _cpu_quota()
    return found if quota is None else found[: max(1, math.ceil(quota))]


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
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            directory = Path("/sys/fs/cgroup", controllers, level)
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_read(directory / name) for name in files).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
