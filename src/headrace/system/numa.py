"""Finds the NUMA domains of this machine's cores and GPUs, in sysfs and NVIDIA's files in /proc."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from headrace.formats import idset
from headrace.model.resources.numa import UNKNOWN, NumaMap, numa_map

_ROOT = Path("/")


def find_numa(cores: Sequence[Collection[int]], gpus: Sequence[str]) -> NumaMap:
    """`cores` has the CPUs of each, and `gpus` their names in their maker's variable."""
    of_cpu = {
        cpu: int(path.parent.name.removeprefix("node"))
        for path in _ROOT.glob("sys/devices/system/node/node[0-9]*/cpulist")
        for cpu in idset.parse(_read(path))
    }
    of_gpu = (_nvidia_domains() or _amd_domains()) if gpus else {}
    return numa_map(
        [of_cpu.get(min(cpus), UNKNOWN) for cpus in cores],
        [of_gpu.get(name, UNKNOWN) for name in gpus],
    )


def _nvidia_domains() -> dict[str, int]:
    """By index and by UUID. Indexes count the usable GPUs in the order of their PCI addresses."""
    usable = []
    for path in sorted(_ROOT.glob("proc/driver/nvidia/gpus/*/information")):
        fields = dict(re.findall(r"^([^:\n]+):\s*(.*)$", _read(path), re.MULTILINE))
        if os.access(_ROOT / f"dev/nvidia{fields.get('Device Minor')}", os.W_OK):
            device = _ROOT / "sys/bus/pci/devices" / path.parent.name.lower()
            usable.append((fields.get("GPU UUID", ""), _domain_of(device)))
    return dict(usable) | {str(index): domain for index, (_, domain) in enumerate(usable)}


def _amd_domains() -> dict[str, int]:
    """By index, which counts the usable GPUs in the driver's order."""
    paths = _ROOT.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*/properties")
    text = "\n".join(map(_read, sorted(paths, key=lambda path: int(path.parent.name))))
    minors = re.findall(r"^drm_render_minor ([1-9]\d*)$", text, re.MULTILINE)
    usable = (minor for minor in minors if os.access(_ROOT / f"dev/dri/renderD{minor}", os.W_OK))
    devices = (_ROOT / f"sys/class/drm/renderD{minor}/device" for minor in usable)
    return {str(index): _domain_of(device) for index, device in enumerate(devices)}


def _domain_of(device: Path) -> int:
    return int(_read(device / "numa_node") or UNKNOWN)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
