"""Providers that submit to the partitions of a real Slurm, from a login node of its own."""

import psutil

from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.slurm import needs_slurm

pytestmark = needs_slurm

PARTITIONS = """
provider.poll = "0.3s"
[providers.gpu]
type = "slurm"
max-nodes = 1
options = ["--partition=gpu", "--gres=gpu:2"]
cores = 2
gpus = 2
[providers.cpu]
type = "slurm"
max-nodes = 2
nodes = 2
cores = 2
"""


def test_two_partitions_share_a_queue_and_a_lost_nodes_agent_is_started_again(hr, slurm):
    # The nodes take the manager's host name for their own, so they must try its addresses.
    hr.start(config=PARTITIONS + "[node]\nlost-after = '4s'", prefix=slurm.hosts.on(1))
    assert hr.sh("true").wait().success
    assert slurm("squeue", "-h", "-o", "%P") == "main"
    step = hr.sh("echo $CUDA_VISIBLE_DEVICES", gpus_per_task=2)
    assert step.wait().success and step.output() == "0,1\n"
    before = [(node.provider, node.ncores, node.ngpus, node.memory) for node in hr.instance.nodes()]
    assert [(provider, gpus) for provider, _, gpus, _ in before] == [("cpu", 0)] * 2 + [("gpu", 2)]

    job = hr.sh(
        "echo $$; [ $HEADRACE_ATTEMPT = 2 ] || exec sleep 999", requires="rank:1", retries=1
    )
    (task,) = await_lines(job)
    agent = hr.agent_pid(1)
    for pid in (psutil.Process(agent).ppid(), agent):
        kill_and_wait(pid)
    assert job.wait().success and wait_for_exit(int(task))
    assert [(n.provider, n.ncores, n.ngpus, n.memory) for n in hr.instance.nodes()] == before


def test_nodes_that_cannot_reach_the_manager_end_their_allocation_and_why_has_the_cure(hr, slurm):
    config = (
        "provider = { max-nodes = 1, poll = '0.3s', listen = '127.0.0.1' }\nnode.lost-after = 1"
    )
    hr.start(config=config, prefix=slurm.hosts.on(1))
    job = hr.sh("true")
    slurm.until(lambda: "ended before an agent joined" in job.why())
    assert "cannot reach port" in job.why() and "127.0.0.1 (Connection refused); in" in job.why()
    assert "set `listen`" in job.why()
