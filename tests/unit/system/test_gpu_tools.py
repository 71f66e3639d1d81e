"""Reading the makers' tools. Each is a stand-in that prints what the real one is documented to."""

import json

import pytest

from headrace.model.resources.gpus import Gpu
from headrace.system import gpu_tools

NVIDIA = """\
0, GPU-1f3c, NVIDIA A100-SXM4-40GB, 40960
1, GPU-77ab, Tesla T4, 15360
2, GPU-90de, NVIDIA GB10, [N/A]
"""
AMD = [
    {
        "gpu": 0,
        "asic": {"market_name": "AMD Instinct MI300X", "vendor_id": "0x1002"},
        "vram": {"type": "HBM", "size": {"value": 196592, "unit": "MB"}},
    }
]
INTEL = """\
Device ID,Device Name,Memory Physical Size
0,"Intel(R) Data Center GPU Max 1550","131072.00 MiB"
"""
T4, MI300X = Gpu("Tesla T4", 15360 << 20), Gpu("AMD Instinct MI300X", 196592 << 20)
MAX = "Intel(R) Data Center GPU Max 1550"


@pytest.mark.parametrize(
    ("maker", "tool", "output", "names", "found"),
    [
        ("nvidia", "nvidia-smi", NVIDIA, "1 GPU-77 2 MIG-1", [T4, T4, Gpu("NVIDIA GB10"), Gpu()]),
        ("amd", "amd-smi", json.dumps(AMD), "0", [MI300X]),
        ("amd", "amd-smi", json.dumps({"gpu_data": AMD}), "0", [MI300X]),
        ("intel", "xpu-smi", INTEL, "0 0.1", [Gpu(MAX, 128 << 30), Gpu(MAX)]),
        ("nvidia", "nvidia-smi", "No devices were found", "0", [Gpu()]),
        ("amd", "amd-smi", "[1]", "0", [Gpu()]),
        ("amd", "another-tool", "", "0 1", [Gpu(), Gpu()]),
    ],
)
def test_models_and_memory(tmp_path, monkeypatch, maker, tool, output, names, found):
    (tmp_path / tool).write_text(f"#!/bin/sh\necho '{output}'\n")
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpu_tools, "gpu_maker", lambda: maker)
    assert list(gpu_tools.describe_gpus(names.split())) == found


AMD_LOAD = {
    "gpu": 0,
    "usage": {"gfx_activity": {"value": 42, "unit": "%"}, "mm_activity": "N/A"},
    "mem_usage": {"used_vram": {"value": 283, "unit": "MB"}},
}
INTEL_LOAD = """\
Timestamp, DeviceId, GPU Utilization (%), GPU Memory Used (MiB)
06:14:46.000,    0, 42.50, 283.21
06:14:46.000,    1,  N/A,  N/A
"""


@pytest.mark.parametrize(
    ("maker", "tool", "output"),
    [
        ("nvidia", "nvidia-smi", "0, GPU-1f3c, 42, 283\n1, GPU-77ab, [N/A], [N/A]"),
        ("amd", "amd-smi", json.dumps([AMD_LOAD, {"gpu": 1, "usage": "N/A"}])),
        ("amd", "amd-smi", json.dumps({"gpu_data": [AMD_LOAD]})),
        ("intel", "xpu-smi", INTEL_LOAD),
    ],
)
def test_loads(tmp_path, monkeypatch, maker, tool, output):
    (tmp_path / tool).write_text(f"#!/bin/sh\necho '{output}'\n")
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpu_tools, "gpu_maker", lambda: maker)
    loads = gpu_tools.gpu_loads(["1", "0", "MIG-1"], False, {})
    assert loads == [gpu_tools.GpuLoad(), gpu_tools.GpuLoad(0.42, 283 << 20), gpu_tools.GpuLoad()]
