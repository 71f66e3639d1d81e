"""Finding NUMA domains, in files laid out as the kernel and the GPUs' drivers lay them out."""

import pytest

from headrace.model.resources.numa import UNIFORM, UNKNOWN
from headrace.system import numa

CORES = [{0, 4}, {1, 5}, {2, 6}, {3, 7}]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(numa, "_ROOT", tmp_path)

    def write(path, text=""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    return write


def two_domains(write):
    for node, cpus in enumerate(("0,2,4,6", "1,3,5,7", "")):  # the last has only memory
        write(f"sys/devices/system/node/node{node}/cpulist", cpus)


def test_a_machine_that_tells_nothing_or_has_one_domain_is_uniform(write):
    assert numa.find_numa(CORES, ["0"]) == UNIFORM
    write("sys/devices/system/node/node0/cpulist", "0-7")
    assert numa.find_numa(CORES, ["0"]) == UNIFORM


def test_nvidia_s_gpus_by_index_among_the_usable_and_by_uuid(write):
    two_domains(write)
    for bus, minor, domain in (("0a", 2, 0), ("3b", 1, 1), ("af", 0, 0)):
        about = f"Model: \t\t Tesla\nGPU UUID: \t GPU-{bus}\nDevice Minor: \t {minor}"
        write(f"proc/driver/nvidia/gpus/0000:{bus}:00.0/information", about)
        write(f"sys/bus/pci/devices/0000:{bus}:00.0/numa_node", domain)
    write("dev/nvidia0")
    write("dev/nvidia1")
    found = numa.find_numa(CORES, ["0", "GPU-af", "MIG-1"])
    assert found == ((0, 1, 0, 1), (1, 0, UNKNOWN))


def test_amd_s_gpus_in_the_driver_s_order(write):
    two_domains(write)
    for node, minor, domain in ((0, 0, 0), (2, 129, 1), (10, 128, 0)):
        write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", f"drm_render_minor {minor}")
        write(f"sys/class/drm/renderD{minor}/device/numa_node", domain)
        write(f"dev/dri/renderD{minor}")
    assert numa.find_numa(CORES, ["0", "1"]).gpus == (1, 0)
