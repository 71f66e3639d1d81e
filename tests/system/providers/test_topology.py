"""The levels that providers bring: a real Slurm's switches, and two sites reached by ssh."""

from support.harness import await_lines, sorted_lines
from support.observing import await_condition
from support.slurm import needs_slurm
from support.sshd import needs_ssh

SLURM = """
[provider]
listen = '127.0.0.1'
poll = '0.5s'
max-nodes = 3
nodes = 3
"""
SLURM_SWITCHES = """
SwitchName=left Nodes=n1
SwitchName=right Nodes=n[2-3]
SwitchName=top Switches=left,right
"""
SITE = "[providers.{0}]\ntype = 'ssh'\npoll = '0.2s'\ncores = 2\nhosts = '{0}'\n"


@needs_slurm
def test_slurm_s_switches_are_levels(hr, slurm):
    hr.start(config=SLURM, prefix=slurm.prefix)
    script = "echo {{node.name}} $HEADRACE_NODE_SWITCH $HEADRACE_NODE_SWITCH1"
    done = hr("run", "-N2", "--same=switch", "sh", "-c", script)
    assert sorted_lines(done) == ["n2 right top", "n3 right top"]
    assert "it needs 1 switch of 3 nodes" in hr.refusal("submit", "-N3", "--same=switch", "true")
    assert "only switch, switch1, provider" in hr.refusal("submit", "--same=rack", "true")


@needs_ssh
def test_a_job_is_split_over_two_sites_and_joined_again(hr, hosts, make_sshd):
    for name in ("east", "west"):
        make_sshd(hosts, 1, name).start()
    config = SITE.format("east") + SITE.format("west") + "[scheduler]\nresize-interval = 0.1"
    hr.start(config=config, prefix=hosts.on(0))
    await_condition(lambda: len(hr.instance.nodes()) == 2)
    assert "--span lets it be split" in hr.refusal("submit", "-n3", "true")
    holders = [hr.sh("echo up; exec sleep 999", requires=name) for name in ("east", "west")]
    for holder in holders:
        await_lines(holder)

    whole = hr.sh("true", ntasks=2)
    assert "the fullest fit is provider" in whole.why()
    whole.cancel()
    script = "echo $HEADRACE_NODE_PROVIDER of $HEADRACE_JOB_PROVIDERS"
    job = hr.sh(
        f"{script}; [ $HEADRACE_ATTEMPT = 2 ] || exec sleep 999", ntasks=2, span=True, requeue=True
    )
    split = [line.split(" of ") for line in sorted(await_lines(job, 2))]
    assert [(own, sorted(every.split(","))) for own, every in split] == [
        ("east", ["east", "west"]),
        ("west", ["east", "west"]),
    ]
    assert "it is split over the providers" in job.why()
    holders[1].cancel()
    assert job.wait().success and job.output().splitlines()[-2:] == ["west of west"] * 2
