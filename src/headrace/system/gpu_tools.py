"""Asks the maker's own tool for the model and memory of each GPU."""

import csv
import json
import logging
import subprocess
from collections.abc import Callable, Sequence

from headrace.formats.sizes import MEBIBYTE
from headrace.model.resources.gpus import Gpu
from headrace.system.machine import gpu_maker

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 15  # a driver that is not kept loaded takes about a second for each GPU


def describe_gpus(names: Sequence[str]) -> tuple[Gpu, ...]:
    """`names` are those in the maker's variable. A GPU that the tool does not tell of is blank."""
    if not names:
        return ()
    command, read = _TOOLS[gpu_maker()]
    try:
        output = subprocess.check_output(
            command.split(), stdin=subprocess.DEVNULL, text=True, timeout=_PATIENCE_SECONDS
        )
        found = read(output)
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError) as error:
        log.warning(
            "the GPUs' models and memory are not known, since `%s` failed: %r", command, error
        )
        found = {}
    return tuple(_named(name, found) for name in names)


def _named(name: str, found: dict[str, Gpu]) -> Gpu:
    device, is_tile, _ = name.partition(".")
    if is_tile:
        return Gpu(found.get(device, Gpu()).model)
    if name.startswith("GPU-"):  # the beginning of a UUID will do
        name = next((uuid for uuid in found if uuid.startswith(name)), name)
    return found.get(name, Gpu())


def _gpu(model: str, mebibytes: object) -> Gpu:
    """Each tool has its own way to write N/A."""
    number = str(mebibytes).strip().partition(" ")[0].partition(".")[0]
    return Gpu("" if "N/A" in model else model, int(number) * MEBIBYTE if number.isdecimal() else 0)


def _read_nvidia(output: str) -> dict[str, Gpu]:
    rows = csv.reader(output.strip().splitlines(), skipinitialspace=True)
    return {key: _gpu(model, size) for index, uuid, model, size in rows for key in (index, uuid)}


def _read_amd(output: str) -> dict[str, Gpu]:
    document = json.loads(output)
    entries = document["gpu_data"] if isinstance(document, dict) else document  # since ROCm 7
    return {
        str(entry["gpu"]): _gpu(entry["asic"]["market_name"], entry["vram"]["size"]["value"])
        for entry in entries
    }


def _read_intel(output: str) -> dict[str, Gpu]:
    _, *rows = csv.reader(output.strip().splitlines(), skipinitialspace=True)
    return {index: _gpu(model, size) for index, model, size in rows}


_TOOLS: dict[str, tuple[str, Callable[[str], dict[str, Gpu]]]] = {
    "nvidia": (
        "nvidia-smi --query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits",
        _read_nvidia,
    ),
    "amd": ("amd-smi static --asic --vram --json", _read_amd),
    "intel": ("xpu-smi discovery --dump 1,2,16", _read_intel),
}
