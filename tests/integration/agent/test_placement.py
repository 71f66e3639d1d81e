"""Which nodes, CPUs and GPUs the tasks of a job get."""

import os
import sys

import pytest

from support.harness import await_lines, event_names, sorted_lines

CPUS = sorted(os.sched_getaffinity(0))
PRINT_CPUS = [sys.executable, "-Sc", "import os; print(*sorted(os.sched_getaffinity(0)))"]
PRINT_GPUS = ["printenv", "CUDA_VISIBLE_DEVICES"]


def cpus_by_task(hr, **options):
    job = hr.instance.submit(PRINT_CPUS, **options)
    assert job.wait().success
    return [set(map(int, line.split())) for line in job.output().splitlines()]


def test_tasks_know_their_place(hr):
    hr.start("--test-size=2", "--test-cores=2")
    names = "TASK_RANK", "TASK_LOCAL_ID", "JOB_SIZE", "JOB_NNODES"
    script = f"echo {' '.join(f'$FLUX_{name}' for name in names)} $HEADRACE_NODE_RANK"
    done = hr("run", "-N2", "-n4", "sh", "-c", script)
    assert sorted_lines(done) == ["0 0 4 2 0", "1 1 4 2 0", "2 0 4 2 1", "3 1 4 2 1"]
    assert hr.instance.last()[0].info().nodelist == "node[0-1]"


def test_sizes_give_the_right_tasks_on_each_node(hr):
    hr.start("--test-size=2", "--test-cores=4")
    for flags, nodes in {
        "-N2": "01",
        "-N2 -n3": "001",
        "-n4 -c2": "0011",
        "-N2 --tasks-per-node=3": "000111",
        "-N1 --tasks-per-core=2": "0" * 8,
        "--cores=2 --tasks-per-core=1": "00",
        "-N1-5": "01",
        "-n2-100": "00001111",
    }.items():
        done = hr("run", *flags.split(), "printenv", "HEADRACE_NODE_RANK")
        assert "".join(sorted_lines(done)) == nodes, flags


def test_an_exclusive_job_shares_no_node(hr):
    hr.start("--test-size=2", "--test-cores=2")
    small = hr.instance.submit(["sleep", "999"])
    small.wait_event("start")
    whole = hr.sh("true", nodes=1, ntasks=1, exclusive=True).wait()
    assert whole.ranks != small.info().ranks
    assert whole.ncores == 2


def test_one_tasks_failure_does_not_end_the_others(hr):
    hr.start("--test-size=2", "--test-cores=1")
    gate = hr.gate()
    job = hr.sh(f"[ $FLUX_TASK_RANK = 1 ] && exit 5; {gate.wait}; echo alive", nodes=2)
    assert job.wait_event("release").context == {"ranks": "1", "final": False}
    assert hr.sh("true").wait().ranks == "1"
    gate.open()
    assert job.wait().returncode == 5
    assert job.output() == "alive\n"


def test_a_failure_to_start_on_one_node_ends_the_tasks_of_the_others(hr):
    hr.start("--test-size=2", "--test-cores=1")
    (hr.cwd / "0").mkdir()
    job = hr.instance.submit(["sleep", "999"], nodes=2, output="{{node.id}}/out")
    info = job.wait()
    assert info.result == "FAILED"
    assert "1/out" in info.exception.note
    assert event_names(job)[-1] == "clean"


def test_an_instance_under_taskset_has_only_that_cpu(hr):
    hr.start(prefix=["taskset", "-c", CPUS[-1]])
    assert cpus_by_task(hr) == [{CPUS[-1]}]
    assert cpus_by_task(hr, options={"cpu-affinity": "off"}) == [{CPUS[-1]}]
    assert "core" in hr.refusal("submit", "-n2", "true")
    outside = hr.sh("true", options={"cpu-affinity": f"map:{CPUS[-1] + 1}"}).wait()
    assert "cpu-affinity" in outside.exception.note


def test_cpu_affinity_modes(hr):
    (whole,) = cpus_by_task(hr, nodes=1)
    shared = cpus_by_task(hr, ntasks="1-4")
    apart = cpus_by_task(hr, ntasks="1-4", options={"cpu-affinity": "per-task"})
    assert all(cpus == shared[0] <= whole for cpus in shared)
    assert set().union(*apart) == shared[0]
    assert sum(map(len, apart)) == len(shared[0])
    assert cpus_by_task(hr, options={"cpu-affinity": "off"}) == [set(CPUS)]
    assert cpus_by_task(hr, options={"cpu-affinity": f"map:{max(whole)}"}) == [{max(whole)}]


def test_jobs_side_by_side_share_no_cpu(hr):
    count = min(hr.sh("true", nodes=1).wait().ncores, 4)
    jobs = [hr.sh(f"{PRINT_CPUS[0]} -Sc '{PRINT_CPUS[2]}'; exec sleep 999") for _ in range(count)]
    cpus = [cpu for job in jobs for cpu in await_lines(job)[0].split()]
    assert len(cpus) == len(set(cpus)) >= count


def test_test_nodes_leave_tasks_unbound(hr):
    hr.start("--test-size=1", "--test-cores=64")
    assert cpus_by_task(hr) == [set(CPUS)]


@pytest.mark.parametrize("names", ["2,3", "GPU-8932f937-d72c,GPU-0c1e5a77-41b0", "3,1"])
def test_gpus_are_handed_out_by_the_names_that_the_instance_was_given(hr, names):
    hr.start(env={"CUDA_VISIBLE_DEVICES": names})
    assert hr("run", "-g2", *PRINT_GPUS).stdout == f"{names}\n"
    assert hr("run", "-g1", *PRINT_GPUS).stdout.strip() in names.split(",")
    assert hr("run", *PRINT_GPUS, env={"CUDA_VISIBLE_DEVICES": names}).stdout == "-1\n"
    assert "gpu" in hr.refusal("submit", "-g3", "true").lower()


@pytest.mark.parametrize("names", ["", "-1"])
def test_an_instance_that_was_given_no_gpu_has_none(hr, names):
    hr.start(env={"CUDA_VISIBLE_DEVICES": names})
    assert "gpu" in hr.refusal("submit", "-g1", "true").lower()


def test_a_gpu_is_held_by_one_job_at_a_time(hr):
    hr.start("--test-size=1", "--test-cores=4", "--test-gpus=2")
    script = "echo $CUDA_VISIBLE_DEVICES; exec sleep 999"
    first, second, third = (hr.sh(script, gpus_per_task=1) for _ in range(3))
    assert {*await_lines(first), *await_lines(second)} == {"0", "1"}
    assert third.info().state == "SCHED"
    second.cancel()
    assert await_lines(third) == await_lines(second)


def test_gpu_affinity_modes(hr):
    hr.start("--test-size=1", "--test-cores=2", "--test-gpus=4")
    for mode, expected in {
        "on": ["0: 0,1,2,3", "1: 0,1,2,3"],
        "per-task": ["0: 0,1", "1: 2,3"],
        "map:3;0-1": ["0: 3", "1: 0,1"],
        "off": ["0: mine", "1: mine"],
    }.items():
        flags = "-ln2", "-g2", f"-ogpu-affinity={mode}", "--env=CUDA_VISIBLE_DEVICES=mine"
        assert sorted_lines(hr("run", *flags, *PRINT_GPUS)) == expected
