"""Shares of a GPU with real agents, whose nvidia-smi is a stand-in."""

import json
import os

SHOW = "sh", "-c", "echo $CUDA_VISIBLE_DEVICES ${HEADRACE_GPU_SHARE-whole}"


def test_tasks_and_nested_instances_get_their_own_shares(hr):
    tool = hr.cwd / "nvidia-smi"
    tool.write_text("#!/bin/sh\nfor n in 4 5; do echo $n, GPU-$n, NVIDIA A100 80GB, 81920; done\n")
    tool.chmod(0o755)
    env = {"CUDA_VISIBLE_DEVICES": "4,5", "PATH": f"{hr.cwd}:{os.environ['PATH']}"}
    hr.start("--test-cores=4", env=env)
    hr.sh("sleep 999", gpu_mem="20G", requires="a100").wait_event("start")
    (node,) = hr.instance.nodes()
    assert [(gpu["memory"], gpu["free"]) for gpu in node.gpus] == [(80 << 30, 0.75), (80 << 30, 1)]
    assert json.loads(hr("resource", "info", "-s", "free", "--json").stdout)["ngpus"] == 1.75
    assert hr("run", "-g1", *SHOW, env={"HEADRACE_GPU_SHARE": "0.5"}).stdout == "5 whole\n"
    script = 'headrace run --gpu-mem=20G --requires=a100 "$@"; headrace run -g0.6 true; true'
    done = hr("alloc", "-n1", "-g0.5", "sh", "-c", script, "sh", *SHOW)
    assert done.stdout == "4 0.25\n" and "has no more than 0.5 of any" in done.stderr
    hr("report", "-o", "report.html")
    assert "<td>NVIDIA A100 80GB (80G)" in (hr.cwd / "report.html").read_text()


def test_each_task_sees_only_the_gpu_of_its_slot(hr):
    hr.start("--test-size=1", "--test-cores=4", "--test-gpus=2")
    lines = hr("run", "-n3", "-g0.5", "--label-io", *SHOW).stdout.splitlines()
    assert sorted(lines) == ["0: 0 0.5", "1: 0 0.5", "2: 1 0.5"]


def test_short_jobs_pass_their_shares_on(hr):
    hr.start("--test-size=1", "--test-cores=4", "--test-gpus=1")
    lines = hr("submit", "--cc=1-60", "--watch", "--quiet", "-g0.5", *SHOW).stdout.splitlines()
    assert lines == ["0 0.5"] * 60
