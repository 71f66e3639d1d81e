"""Asks the maker's own tool what each GPU is, and what it is doing."""

import csv
import json
import logging
import os
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.formats.sizes import MEBIBYTE
from headrace.formats.tree import get_path
from headrace.model.resources.gpus import Gpu
from headrace.system.machine import gpu_maker

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 15  # a driver that is not kept loaded takes about a second for each GPU


class GpuLoad(NamedTuple):
    """What the tool does not tell is None."""

    busy: float | None = None  # a fraction of the last moment
    memory: int | None = None
    by_pid: tuple[tuple[int, int], ...] = ()  # memory

    def of(self, pids: Collection[int]) -> "GpuLoad":
        """The part that is known to be these processes'."""
        sizes = [size for pid, size in self.by_pid if pid in pids]
        return GpuLoad(memory=sum(sizes) if sizes else None)


def gpu_loads(
    names: Sequence[str], by_process: bool, variables: Mapping[str, str]
) -> list[GpuLoad]:
    """Raises if the tool fails. It gets `variables` on top of ours."""
    maker, environment = gpu_maker(), {**os.environ, **variables}
    command, read = _LOAD_TOOLS[maker]
    found = read(_run(command, environment))
    if by_process and maker == "nvidia":
        processes = list(_rows(_run(_NVIDIA_PROCESSES, environment)))
        for key, (uuid, load) in found.items():
            sizes = ((int(pid), _bytes(size)) for gpu, pid, size in processes if gpu == uuid)
            found[key] = uuid, load._replace(by_pid=tuple((p, s) for p, s in sizes if s))
    return [found.get(_whole_name(name, found), ("", GpuLoad()))[1] for name in names]


def describe_gpus(names: Sequence[str]) -> tuple[Gpu, ...]:
    """`names` are those in the maker's variable. A GPU that the tool does not tell of is blank."""
    if not names:
        return ()
    command, read = _TOOLS[gpu_maker()]
    try:
        found = read(_run(command))
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
        log.warning(
            "the GPUs' models and memory are not known, since `%s` failed: %r", command, error
        )
        found = {}
    return tuple(_named(name, found) for name in names)


def _run(command: str, environment: Mapping[str, str] | None = None) -> str:
    return subprocess.check_output(
        command.split(),
        stdin=subprocess.DEVNULL,
        env=environment,
        text=True,
        timeout=_PATIENCE_SECONDS,
    )


def _named(name: str, found: dict[str, Gpu]) -> Gpu:
    device, is_tile, _ = name.partition(".")
    if is_tile:
        return Gpu(found.get(device, Gpu()).model)
    return found.get(_whole_name(name, found), Gpu())


def _whole_name(name: str, known: Collection[str]) -> str:
    if name.startswith("GPU-"):  # the beginning of a UUID will do
        return next((uuid for uuid in known if uuid.startswith(name)), name)
    return name


def _number(value: object) -> int | None:
    """Each tool has its own way to write N/A."""
    number = str(value).strip().partition(" ")[0].partition(".")[0]
    return int(number) if number.isdecimal() else None


def _bytes(mebibytes: object) -> int | None:
    return None if (number := _number(mebibytes)) is None else number * MEBIBYTE


def _rows(output: str) -> Iterator[list[str]]:
    return csv.reader(output.strip().splitlines(), skipinitialspace=True)


def _amd_entries(output: str) -> Any:
    document = json.loads(output)
    return document["gpu_data"] if isinstance(document, dict) else document  # since ROCm 7


def _gpu(model: str, mebibytes: object) -> Gpu:
    return Gpu("" if "N/A" in model else model, _bytes(mebibytes) or 0)


def _read_nvidia(output: str) -> dict[str, Gpu]:
    rows = _rows(output)
    return {key: _gpu(model, size) for index, uuid, model, size in rows for key in (index, uuid)}


def _read_amd(output: str) -> dict[str, Gpu]:
    return {
        str(entry["gpu"]): _gpu(entry["asic"]["market_name"], entry["vram"]["size"]["value"])
        for entry in _amd_entries(output)
    }


def _read_intel(output: str) -> dict[str, Gpu]:
    _, *rows = _rows(output)
    return {index: _gpu(model, size) for index, model, size in rows}


_Loads = dict[str, tuple[str, GpuLoad]]  # by each of a GPU's names, with its UUID if that is told


def _load(percent: object, mebibytes: object) -> GpuLoad:
    busy = _number(percent)
    return GpuLoad(None if busy is None else min(busy / 100, 1.0), _bytes(mebibytes))


def _nvidia_loads(output: str) -> _Loads:
    return {
        key: (uuid, _load(percent, size))
        for index, uuid, percent, size in _rows(output)
        for key in (index, uuid)
    }


def _amd_loads(output: str) -> _Loads:
    return {
        str(entry["gpu"]): (
            "",
            _load(
                get_path(entry, "usage.gfx_activity.value"),
                get_path(entry, "mem_usage.used_vram.value"),
            ),
        )
        for entry in _amd_entries(output)
    }


def _intel_loads(output: str) -> _Loads:
    _, *rows = _rows(output)
    return {index: ("", _load(percent, size)) for _, index, percent, size in rows}


_NVIDIA_CSV = "--format=csv,noheader,nounits"
_NVIDIA_PROCESSES = f"nvidia-smi --query-compute-apps=gpu_uuid,pid,used_memory {_NVIDIA_CSV}"
_LOAD_TOOLS: dict[str, tuple[str, Callable[[str], _Loads]]] = {
    "nvidia": (
        f"nvidia-smi --query-gpu=index,uuid,utilization.gpu,memory.used {_NVIDIA_CSV}",
        _nvidia_loads,
    ),
    "amd": ("amd-smi metric --usage --mem-usage --json", _amd_loads),
    "intel": ("xpu-smi dump -d -1 -m 0,18 -n 1", _intel_loads),
}
_TOOLS: dict[str, tuple[str, Callable[[str], dict[str, Gpu]]]] = {
    "nvidia": (
        "nvidia-smi --query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits",
        _read_nvidia,
    ),
    "amd": ("amd-smi static --asic --vram --json", _read_amd),
    "intel": ("xpu-smi discovery --dump 1,2,16", _read_intel),
}
