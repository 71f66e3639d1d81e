"""`type = "local"`, beside a provider whose commands fail."""

import time

from headrace.system.machine import find_memory

CONFIG = """
[provider]
listen = "127.0.0.1"
poll = "0.2s"
[providers.here]
type = "local"
cores = 3
memory = "1G"
[providers.gpu]
type = "slurm"
max-nodes = 2
cores = 4
gpus = 2
"""


def break_squeue(hr):
    (tools := hr.root / "bin").mkdir()
    (tools / "squeue").write_text("#!/bin/sh\necho the controller is down >&2; exit 1")
    (tools / "squeue").chmod(0o755)
    hr.env["PATH"] = f"{tools}:{hr.env['PATH']}"


def test_a_failing_provider_is_named_and_holds_up_no_other(hr):
    break_squeue(hr)
    hr.start(config=CONFIG)
    (node,) = hr.instance.nodes()
    assert (node.provider, node.properties, node.ncores, node.memory) == (
        "here",
        ["here"],
        3,
        2**30,
    )
    assert hr.sh("true", requires="here").wait().success
    assert "with here, it needs 5 cores on one" in hr.refusal("submit", "-c5", "true")

    job = hr.sh("true", gpus_per_task=1)
    while not hr.instance.providers()[1].wanted_nodes:
        time.sleep(0.1)
    assert job.why().endswith("; provider gpu fails: squeue failed: the controller is down")
    here, gpu = hr.json("provider", "list", "--json")["providers"]
    assert here["allocations"] == [
        {"id": "local", "running": True, "nnodes": 1, "expiration": None}
    ]
    assert (gpu["name"], gpu["wanted_nodes"], gpu["failing"]) == ("gpu", 1, True)
    lines = hr("provider", "list").stdout.splitlines()
    assert lines[2].split() == ["gpu", "slurm", "0", "2", "1", "0", "0"]
    assert lines[-1].startswith("gpu: fails (")

    hr.kill_manager()
    assert hr.sh("true").wait().success and job.info().state == "SCHED"


def test_a_sole_provider_that_fails_is_named_by_a_start_that_does_not_wait_for_it(hr):
    break_squeue(hr)
    (hr.cwd / "site.toml").write_text("provider = { max-nodes = 1, listen = '127.0.0.1' }")
    started = hr("start", "--detach", "--state", hr.state, "--config-path=site.toml")
    assert "provider default fails, and is tried again: squeue failed: the con" in started.stderr
    assert hr.sh("true").why().endswith("squeue failed: the controller is down")


def test_several_share_the_machine_and_no_gpu(hr):
    hr.env["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    config = """
        providers.a = { type = "local", cores = 1, gpus = 1, memory = "1G" }
        providers.b = { type = "local", cores = 2 }
        providers.c = { type = "local", cores = 1 }
    """
    hr.start(config=config)
    nodes = hr.instance.nodes()
    sizes = [(node.provider, node.ncores, node.ngpus) for node in nodes]
    assert sizes == [("a", 1, 1), ("b", 2, 2), ("c", 1, 1)]
    assert sum(node.memory for node in nodes) == find_memory()
    hr.kill_manager()
    show = "echo $HEADRACE_NODE_PROVIDER $CUDA_VISIBLE_DEVICES"
    seen = hr("run", "-N3", "--span", "sh", "-c", show).stdout
    assert sorted(seen.splitlines()) == ["a 4", "b 5,6", "c 7"]
