"""Against a real Slurm of three nodes, which runs in a network namespace of its own."""

import shutil
import time

import psutil
import pytest

from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.slurm import needs_slurm

pytestmark = needs_slurm

PROVIDER = "[provider]\nlisten = '127.0.0.1'\npoll = '0.5s'\n"


@pytest.fixture
def slurm(slurm, hr):
    (hr.cwd / "site.toml").write_text(PROVIDER)
    return slurm


def within_sbatch(hr, slurm, *options):
    """Returns the Slurm job and a gate that ends it, once an instance is up within it."""
    up, done = hr.gate(f"up{time.monotonic_ns()}"), hr.gate(f"done{time.monotonic_ns()}")
    start = f"headrace start --provider=slurm --state={hr.state} --config-path=site.toml"
    script = (
        f"#!/bin/sh\n{start} sh -c 'echo up > {up.path}; {done.wait}' || echo failed > {up.path}"
    )
    job = slurm("sbatch", "--parsable", "-oout", *options, input=script, env=hr.env, cwd=hr.cwd)
    logs = hr.cwd / "out", hr.state / "headrace.log"
    assert up.path.read_text() == "up\n", "".join(log.read_text() for log in logs)
    return job, done


def test_an_instance_has_just_what_its_allocation_has(hr, slurm):
    job, done = within_sbatch(hr, slurm, "-wn[1-2]", "-n3", "-c2", "--gres=gpu:1", "-t10")
    nodes = hr.instance.nodes()
    assert [(n.host, n.ncores, n.ngpus, n.memory >> 20) for n in nodes] == [
        ("n1", 4, 1, 400),
        ("n2", 2, 1, 200),
    ]
    assert "the instance has 6" in hr.refusal("submit", "-n7", "true")
    assert hr("run", "-N2", "echo", "{{node.name}}").stdout.count("n") == 2
    assert "SLURM_" not in hr("run", "env").stdout

    task = hr.sh("headrace job timeleft; sleep 999")
    assert 500 < int(await_lines(task)[0]) <= 600
    long = hr.sh("true", time_limit="15m")
    assert "in an allocation that has time left" in long.why()
    slurm("scontrol", "update", f"job={job}", "TimeLimit=30")
    task.wait_event("resource-update")
    assert 1700 < task.time_left() <= 1800 and long.wait().success

    kill_and_wait(hr.agent_pid(1))
    task.cancel()
    assert hr.sh("true", nodes=2, retries=1).wait().success
    done.open()
    slurm.until(lambda: not slurm.jobs())


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ("-N2 --exclusive", [(8, 4, 800), (8, 4, 800)]),
        ("-N1 --ntasks-per-node=4 --gpus-per-task=1", [(4, 4, 400)]),
        ("-N2 --gpus=3 --cpus-per-gpu=2", [(2, 1, 200), (4, 2, 400)]),
        ("--gpus=2 --ntasks-per-gpu=1 --mem-per-gpu=150", [(2, 2, 300)]),
        ("-n2 --hint=nomultithread --mem-per-cpu=50", [(2, 0, 100)]),
        ("--array=1-2 -N1 --exclusive -p gpu", [(8, 4, 800)]),
        ("-wn1 --mem=150 : -n1 -c4 -p gpu --gpus=2 --mem=300", [(2, 0, 150), (4, 2, 300)]),
    ],
)
def test_nodes_have_what_slurm_gave_however_it_was_asked_for(hr, slurm, options, sizes):
    _, done = within_sbatch(hr, slurm, *options.split())
    assert sorted((n.ncores, n.ngpus, n.memory >> 20) for n in hr.instance.nodes()) == sizes
    if gpus := sizes[-1][1]:
        visible = hr("run", f"-g{gpus}", "printenv", "CUDA_VISIBLE_DEVICES").stdout
        assert len(set(visible.strip().split(","))) == gpus
    slurm("scancel", "--state=pending", "--user=root")
    done.open()


def test_salloc_will_do_too(hr, slurm):
    start = ("headrace", "start", "--provider=slurm", "--config-path=site.toml")
    printed = slurm(
        "salloc", "-N3", "-c2", *start, "headrace", "resource", "info", env=hr.env, cwd=hr.cwd
    )
    assert printed == "3 Nodes, 6 Cores, 0 GPUs"
    assert "no Slurm allocation" in hr.refusal(*start[1:], "true")


def test_slurms_names_pack_jobs_into_an_allocation_that_the_real_commands_reach(hr, slurm):
    script = """eval "$(headrace compat env --slurm)"
        headrace start --provider=slurm --config-path=site.toml \\
            sbatch -W -N2 -o out --wrap 'srun printenv SLURMD_NODENAME'; sort out"""
    printed = slurm("salloc", "-wn[2-3]", "sh", "-c", script, env=hr.env, cwd=hr.cwd)
    assert printed.splitlines() == ["Submitted batch job 1", "n2", "n3"]


def test_a_command_under_salloc_does_not_wait_for_an_allocation_that_cannot_come(hr, slurm):
    up, start = hr.gate(), ("start", "--provider=slurm", "--config-path=site.toml")
    job = "headrace", "run", "sh", "-c", f"echo > {up.path}; sleep 999"
    user = hr.spawn(*start, *job, prefix=[*slurm.prefix, "salloc"])
    up.path.read_text()
    slurm("scancel", *slurm.jobs())
    assert "its allocation ended" in user.communicate()[1] and user.returncode


def test_a_lost_node_of_the_allocation_gets_a_new_agent(hr, slurm):
    (hr.cwd / "site.toml").write_text(PROVIDER + "[node]\nlost-after = '3s'\n")
    _, done = within_sbatch(hr, slurm, "-wn[1-2]")
    agent = psutil.Process(hr.agent_pid(1))
    for process in (agent.parent(), agent):
        process.kill()
    slurm.until(lambda: sum(node.online for node in hr.instance.nodes()) == 1)
    assert hr.sh("true", nodes=2).wait().success
    assert [node.host for node in hr.instance.nodes()] == ["n1", "n2"]
    done.open()


def test_a_queue_resumes_in_the_next_allocation(hr, slurm):
    job, _ = within_sbatch(hr, slurm, "-N2", "-n2", "-t10")
    manager = hr.instance.uptime()["pid"]
    cut = [hr.sh("echo up; [ $HEADRACE_ATTEMPT != 1 ] || sleep 999") for _ in range(2)]
    queued = [hr.sh("true") for _ in range(20)]
    for each in cut:
        await_lines(each)
    slurm("scancel", job)
    wait_for_exit(manager)
    _, done = within_sbatch(hr, slurm, "-N1", "-w", "n3")
    assert all(info.success for info in hr.instance.wait(cut + queued))
    # Slurm may signal a task before its agent, and a repeat may then be sent to the dying node.
    assert {info.attempt for info in hr.instance.wait(cut)} <= {2, 3}
    assert [node.host for node in hr.instance.nodes()] == ["n3"]
    done.open()


def on_demand(hr, slurm, **keys):
    keys = {"max-nodes": 2, "time-limit": "'10m'", "idle-after": "'2s'", "options": ["-c2"], **keys}
    hr.start(
        config=PROVIDER + "".join(f"{key} = {value}\n" for key, value in keys.items()),
        prefix=slurm.prefix,
    )


def test_allocations_come_as_the_queue_needs_them_and_go_when_idle(hr, slurm):
    on_demand(hr, slurm)
    assert slurm.jobs() == []
    assert "an allocation lasts" in hr.refusal("submit", "-t11m", "true")
    jobs = [hr.sh("echo up; sleep 999", nodes=1) for _ in range(3)]
    for job in jobs[:2]:
        await_lines(job)
    assert len(slurm.jobs()) == 2 and not jobs[2].info().running
    assert "no node has more than 2 at its largest" in hr.refusal("submit", "-c3", "true")
    hr.kill_manager()
    hr("cancel", jobs[0].id, prefix=slurm.prefix)
    await_lines(jobs[2])
    assert jobs[1].info().running and len(slurm.jobs()) == 2
    hr.instance.cancel_all()
    slurm.until(lambda: not slurm.jobs())
    assert hr.sh("true", nodes=2).wait().success
    hr("shutdown")
    slurm.until(lambda: not slurm.jobs())


def test_allocations_may_be_asked_for_by_their_gpus(hr, slurm):
    on_demand(hr, slurm, options=["--gpus=2", "--ntasks-per-gpu=1"])
    assert hr("run", "-g2", "printenv", "CUDA_VISIBLE_DEVICES").stdout.count(",") == 1


# Slurm's own --clusters needs its database. Here only commands that name `test` reach the cluster.
BY_CLUSTER = """#!/bin/bash
for word; do [[ $word = --clusters=* ]] && wanted=${{word#*=}} || rest+=("$word"); done
[[ $wanted = *test* ]] || exit 0
case $0 in
*sbatch) echo "$({real} "${{rest[@]}}");test" ;;
*) echo "CLUSTER: test"; exec {real} "${{rest[@]}}" ;;
esac
"""


@pytest.mark.parametrize("clusters", ["test", "other,test"])
def test_allocations_on_another_cluster_are_followed_and_canceled(hr, slurm, clusters):
    (directory := hr.root / "bin").mkdir()
    for name in ("sbatch", "squeue", "scancel"):
        (directory / name).write_text(BY_CLUSTER.format(real=shutil.which(name)))
        (directory / name).chmod(0o755)
    hr.env["PATH"] = f"{directory}:{hr.env['PATH']}"
    on_demand(hr, slurm, options=[f"--clusters={clusters}"], **{"idle-after": "'1h'"})
    assert hr.sh("true").wait().success
    [job] = slurm.jobs()
    slurm("scontrol", "suspend", job)  # so that it cannot end by itself
    hr("shutdown")
    slurm.until(lambda: not slurm.jobs())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"options": ["-p", "nosuch"]}, "sbatch failed: sbatch: error: invalid partition"),
        ({"setup": ["exit 1"]}, "ended before an agent joined"),
    ],
)
def test_failures_are_named_and_tried_again_ever_later(hr, slurm, keys, words):
    on_demand(hr, slurm, **keys, **{"back-off": "'0.5s'"})
    job = hr.sh("true")
    slurm.until(lambda: "the next try comes after 2.000s" in job.why())
    assert words in job.why()
