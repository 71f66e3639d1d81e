"""What real processes use, where no cgroup counts it."""

import os
import sys

import pytest

import headrace

from support.harness import await_lines
from support.observing import await_condition
from support.using import MIB, await_fresh_reading, await_reading, holding, python

NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=index,uuid,name,memory.total) printf '0, GPU-a, T4, 15360\\n1, GPU-b, T4, 15360\\n';;
--query-gpu=index,uuid,utilization.gpu,memory.used)
    printf '0, GPU-a, 80, 900\\n1, GPU-b, 10, 300\\n';;
--query-compute-apps=gpu_uuid,pid,used_memory) echo 'GPU-a, 1, 700'; cat "$0.processes";;
*) exit 2;;
esac
"""


def is_about(size, mebibytes):
    """Each Python adds a few of its own."""
    return mebibytes * MIB <= size < (mebibytes + 30) * MIB


def test_the_peak_is_of_all_processes_together_and_is_shown_live(hr):
    gates = [hr.gate(name) for name in "abc"]
    task, child, orphan = (holding(60, gate) for gate in gates)
    job = hr.sh(f"(setsid {orphan} &); {child} & {task}; wait", mem="50M")
    await_reading(job, lambda reading: reading.memory >= 180 * MIB)
    assert is_about(job.info().peak_mem, 180) and job.info().max_rss is None
    assert "it asked for 50M of memory and has used 1" in job.why()
    for gate in reversed(gates):
        gate.open()
    info = job.wait()
    assert info.success and is_about(info.peak_mem, 180) and is_about(info.max_rss, 60)
    assert hr("jobs", "-no", "{peak_mem}", job.id).stdout == f"{info.peak_mem}\n"
    assert "it asked for 50M of memory and used 1" in job.why()


def test_pages_that_are_shared_count_once_and_those_of_files_not_at_all(hr):
    gate = hr.gate()
    job = hr.instance.submit(
        python(f"""
import mmap, os, signal
kept, shared = b"x" * (80 << 20), mmap.mmap(-1, 40 << 20)
shared.write(b"x" * (40 << 20))
with open("data", "w+b") as file:
    file.truncate(200 << 20)
    data = mmap.mmap(file.fileno(), 0)
sum(data[::4096])
for _ in range(3):
    if not os.fork():
        sum(shared[::4096])
        signal.pause()
print(flush=True)
os.system("{gate.wait}")
""")
    )
    await_lines(job)
    await_fresh_reading(job)
    assert is_about(job.readings()[-1].memory, 120)
    gate.open()
    info = job.wait()
    assert info.peak_mem < 200 * MIB < info.max_rss


def test_a_peak_between_samples_is_not_missed(hr):
    gate = hr.gate()
    job = hr.sh(f"{gate.wait}; {sys.executable} -c 'bytearray(b\"x\") * (90 << 20)'")
    await_reading(job)
    assert job.info().peak_mem < 10 * MIB  # far less than the agent's, which `max_rss` starts from
    gate.open()
    assert is_about(job.wait().peak_mem, 90)


def test_the_agents_size_is_not_held_against_a_short_job(hr):
    job = hr.instance.submit(["true"], mem="10M")
    assert job.wait().peak_mem and "memory" not in job.why()


def test_cpu_time_counts_children_that_nobody_waits_for(hr):
    gate = hr.gate()
    busy = "import os, time\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\n"
    busy += f"os.system('{gate.wait}')"
    ignoring = "import signal, subprocess; signal.signal(signal.SIGCHLD, signal.SIG_IGN)"
    job = hr.instance.submit(python(f"{ignoring}; subprocess.run({python(busy)!r})"))
    await_lines(job)
    await_fresh_reading(job)
    assert 0.45 < sum(reading.cores * reading.seconds for reading in job.readings()) < 0.9
    assert 0 < job.info().cpu_efficiency < 0.9
    gate.open()
    info = job.wait()
    assert info.cpu_time > 0.45
    assert info.cpu_efficiency == pytest.approx(info.cpu_time / info.core_seconds, abs=1e-3)


def test_enforce_memory_fails_only_a_job_above_its_request(hr):
    hr.start("--test-size=1", "--test-cores=3", config="node.enforce-memory = true")
    gates = [hr.gate(name) for name in "abcd"]
    greedy = hr.sh(f"{holding(60, gates[0])} & {holding(60, gates[1])}", mem="100M")
    modest, unlimited = hr.sh(holding(60, gates[2]), mem="100M"), hr.sh(holding(60, gates[3]))
    info = greedy.wait()
    assert info.exception.type == "oom" and info.peak_mem > 100 * MIB
    assert "M of memory on node0, and had asked for 100M" in info.exception.note
    for job, gate in zip((modest, unlimited), gates[2:], strict=True):
        await_reading(job, lambda reading: reading.memory > 60 * MIB)
        gate.open()
        assert job.wait().success
    assert hr.instance.nodes()[0].enforces_memory


def test_a_batch_job_counts_the_jobs_within_it(hr):
    gate = hr.gate()
    (hr.cwd / "script").write_text(f"#!/bin/sh\nheadrace run {holding(300, gate)}\n")
    job = hr.instance.job(hr("batch", "-n1", "script").stdout.strip())
    await_reading(job, lambda reading: reading.memory > 300 * MIB)
    gate.open()
    assert 300 * MIB < job.wait().peak_mem < 500 * MIB


def test_a_call_is_measured_by_itself(hr):
    gate = hr.gate()
    with headrace.Executor(hr.instance) as pool:
        code = f"import os; kept = b'x' * (100 << 20); os.system('{gate.wait}')"
        heavy = pool.submit(exec, code, {})
        await_reading(pool.job(heavy), lambda reading: reading.memory > 100 * MIB)
        gate.open()
        heavy.result()
        light = pool.submit(abs, -1)
        assert light.result() == 1
        assert is_about(pool.job(heavy).wait().peak_mem, 100)
        assert pool.job(light).wait().peak_mem < 60 * MIB


@pytest.fixture
def nvidia_smi(hr):
    (tool := hr.root / "tools/nvidia-smi").parent.mkdir()
    tool.write_text(NVIDIA_SMI)
    tool.chmod(0o755)
    tool.with_suffix(".processes").touch()
    path = f"{tool.parent}{os.pathsep}{hr.env['PATH']}"
    hr.start(env={"PATH": path, "CUDA_VISIBLE_DEVICES": "0,1"})
    return tool


def test_whole_gpus(hr, nvidia_smi):
    gate = hr.gate()
    job = hr.sh(gate.wait, gpus_per_task=2)
    await_reading(job, lambda reading: (reading.gpu, reading.gpu_memory) == (0.45, 900 * MIB))
    live = job.info()
    gate.open()
    for info in (live, job.wait()):
        assert info.gpu_utilization == pytest.approx(0.45, abs=0.01)
        assert info.peak_gpu_mem == 900 * MIB
    assert hr.instance.submit(["true"]).wait().gpu_utilization is None


def test_a_share_of_a_gpu_is_not_given_its_neighbours_use(hr, nvidia_smi):
    gate, processes = hr.gate(), nvidia_smi.with_suffix(".processes")
    job = hr.sh(f'echo "GPU-a, $$, 200" > {processes}; {gate.wait}', gpus_per_task=0.5)
    await_reading(job, lambda reading: reading.gpu_memory)
    gate.open()
    info = job.wait()
    assert (info.peak_gpu_mem, info.gpu_utilization) == (200 * MIB, None)


def test_a_gpu_tool_that_hangs_holds_up_no_job(hr, nvidia_smi):
    hr("run", "true")
    gate, hang, asked = hr.gate(), hr.gate("hang"), hr.root / "asked"
    nvidia_smi.write_text(f"#!/bin/sh\n: > {asked}\n{hang.wait}\n")
    job = hr.sh(gate.wait, gpus_per_task=1)
    await_condition(asked.exists)
    await_reading(job)
    gate.open()
    info = job.wait()
    assert info.success and info.peak_mem and info.gpu_utilization is None
    hang.open()
