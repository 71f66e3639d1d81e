"""Adding up samples, and the files of a cgroup of version 2 as the kernel's manual has them."""

import mmap

from headrace.agent.measure.counters import Counters, read_counters
from headrace.agent.measure.gauge import Gauge
from headrace.agent.measure.sample import Sample
from headrace.model.orders import GpuUse
from headrace.system.gpu_tools import GpuLoad

from support.using import MIB


def test_shards_on_a_node_add_up_and_each_exit_tells_only_its_own_time():
    gauge = Gauge(began=0)
    gauge.add({"a": Sample(100, 1.0), "b": Sample(50, 2.0)})
    gauge.add_gpus([GpuLoad(1.0, 7), GpuLoad(0.5, 9)], now=2)
    first = gauge.report(1, 1, 0.0, now=2)
    assert (first.memory, first.cores, first.gpu, first.gpu_memory) == (150, 1.5, 0.75, 9)
    assert gauge.finish("b", Sample(0, 2.5)) == (150, 2.5, GpuUse(3.0, 4.0, 9))
    gauge.add({"a": Sample(60, 2.0)})
    second = gauge.report(1, 1, 0.0, now=4)
    assert (second.memory, second.cores, second.peak_mem, second.cpu_time) == (60, 0.5, 150, 2.0)
    assert gauge.finish("a", Sample(0, 2.0)) == (150, 2.0, None)


def test_a_peak_that_the_kernel_noted_is_in_one_reading_only():
    gauge, seen = Gauge(began=0), []
    for now in (1, 2):
        gauge.add({"a": Sample(10, 0, peak_rss=505, mapped=5)})
        seen.append(gauge.report(1, 1, 0.0, now).memory)
    assert seen == [500, 10]


def test_a_cgroups_peak_counts_without_its_cache():
    before = Counters(memory=10, cache=100, peak=110, touched=10)
    assert Counters(10, 100, peak=400, touched=900).spike_since(before) == 300
    assert Counters(10, 390, peak=400, touched=900).spike_since(before) == 10
    assert Counters(10, 0, peak=400, touched=12).spike_since(before) == 12  # a file came and went
    assert Counters(10, 0, peak=110, touched=900).spike_since(before) == 0


def test_the_files_of_version_2(tmp_path):
    stat = f"anon {30 * MIB}\nfile {70 * MIB}\nshmem {5 * MIB}\npgfault 10\nthp_fault_alloc 3\n"
    (tmp_path / "memory.stat").write_text(stat)
    assert read_counters(str(tmp_path), unified=True) is None
    (tmp_path / "memory.current").write_text(f"{101 * MIB}\n")
    (tmp_path / "cpu.stat").write_text("usage_usec 1500000\nuser_usec 1000000\n")
    old_kernel = Counters(35 * MIB, 66 * MIB, 0, 10 * mmap.PAGESIZE + 6 * MIB, 1.5)
    assert read_counters(str(tmp_path), unified=True) == old_kernel
    (tmp_path / "memory.peak").write_text(f"{200 * MIB}\n")
    assert read_counters(str(tmp_path), unified=True) == old_kernel._replace(peak=200 * MIB)
