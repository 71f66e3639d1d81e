"""The cores, GPUs and memory that this process was given, perhaps less than the machine has."""

import glob
import math
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, takewhile
from pathlib import Path

from headrace.system.variables import GPU_VARIABLES

_CGROUPS = "/sys/fs/cgroup"
_DEVICES = "/dev"
_AMD_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"

_ROCR, _HIP, _ZE, _CUDA = GPU_VARIABLES
_NO_GPUS = "-1"  # an empty list would show Intel's runtime all of them
_GPU_NAME = re.compile(r"\d+(\.\d+)*|(GPU|MIG)-.*")  # an index, one of Intel's tiles, or a UUID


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
    """For each logical GPU id, its name in its maker's variable."""
    leader = _leading_variable()
    if leader not in os.environ:
        return list(map(str, range(_count_amd_gpus() if leader == _ROCR else _count_nvidia_gpus())))
    names = _named_in(leader)
    # AMD applies ROCR's list, and then HIP's as positions in that. Slurm makes them equal.
    picker = next((name for name in (_HIP, _CUDA) if name in os.environ), None)
    if leader == _ROCR and picker and (picked := _named_in(picker)) != names:
        places = {str(place): name for place, name in enumerate(names)}
        return [places.get(name, name) for name in picked if name in places or name in names]
    return names


def gpu_variables(names: Sequence[str]) -> dict[str, str | None]:
    """What shows a task only these GPUs. None unsets a variable that would narrow them further."""
    leader, listed = _leading_variable(), ",".join(names) or _NO_GPUS
    if leader == _ROCR:
        places = ",".join(map(str, range(len(names)))) or _NO_GPUS
        return {_ROCR: listed, _CUDA: places, _HIP: None, "GPU_DEVICE_ORDINAL": None}
    if leader == _HIP:
        return {_HIP: listed, _CUDA: listed, _ROCR: None, "GPU_DEVICE_ORDINAL": None}
    if leader == _ZE:
        # Slurm sets every maker's variable alike where it has not been told the maker.
        alike = [name for name in GPU_VARIABLES if os.environ.get(name) == os.environ[_ZE]]
        return {_CUDA: _NO_GPUS, **dict.fromkeys(alike, listed)}
    return {_CUDA: listed}


def gpu_maker() -> str:
    leader = _leading_variable()
    if leader == _ZE:
        return "intel"
    is_amd = leader != _CUDA or (_count_amd_gpus() and not _count_nvidia_gpus())
    return "amd" if is_amd else "nvidia"


def _leading_variable() -> str:
    """The one that names this machine's GPUs."""
    given = [name for name in GPU_VARIABLES if name in os.environ]
    if _count_nvidia_gpus() and (_CUDA in given or not given):
        return _CUDA
    if _count_amd_gpus():
        return next((name for name in given if name != _ZE), _ROCR)
    return _ZE if os.environ.get(_ZE) else next((name for name in given if name != _ZE), _CUDA)


def _named_in(variable: str) -> list[str]:
    """As CUDA does, stops at the first entry that names no device, such as -1 or NoDevFiles."""
    names = (name.strip() for name in os.environ[variable].split(","))
    return list(dict.fromkeys(takewhile(_GPU_NAME.fullmatch, names)))


@cache
def _count_nvidia_gpus() -> int:
    return sum(os.access(path, os.W_OK) for path in glob.glob(f"{_DEVICES}/nvidia[0-9]*"))


@cache
def _count_amd_gpus() -> int:
    """The driver lists CPUs too, which have no render device."""
    nodes = (_read(path) for path in Path(_AMD_TOPOLOGY).glob("*/properties"))
    minors = re.findall(r"^drm_render_minor ([1-9]\d*)$", "\n".join(nodes), re.MULTILINE)
    return sum(os.access(f"{_DEVICES}/dri/renderD{minor}", os.W_OK) for minor in minors)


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
