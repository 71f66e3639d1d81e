"""Queues, drains and reasons, through the commands."""

import re

import pytest

FOUR_NODES = ("--test-size=4", "--test-cores=2")
QUEUES = """
[policy]
jobspec.defaults.system = { queue = "batch", duration = "1h" }
limits.duration = "8h"
[queues.batch]
requires = ["big"]
[queues.debug]
hosts = "node0"
policy.jobspec.defaults.system.duration = "5m"
policy.limits = { duration = "30m", job-size.max.ncores = 1 }
[queues.long]
parent = "batch"
policy.limits = { duration = "inf", job-size.min.nnodes = 2 }
[queues.staff]
policy.access.allow-user = ["nobody"]
[resources]
properties.big = "1-3"
pools.matlab = 2
"""


@pytest.fixture
def hr(simulated):
    return simulated


def info_column(hr, job):
    return hr("jobs", "-no", "{contextual_info}", job.id).stdout.strip()


def test_a_queue_gives_its_defaults_and_its_nodes(hr):
    hr.start(*FOUR_NODES, config=QUEUES)
    plain, debug, long = (
        hr.sh("true"),
        hr.sh("true", queue="debug"),
        hr.sh("true", queue="long", nodes=3),
    )
    seen = [
        (info.queue, info.duration, info.nodelist)
        for info in hr.instance.wait([plain, debug, long])
    ]
    assert seen == [("batch", 3600, "node1"), ("debug", 300, "node0"), ("long", 3600, "node[1-3]")]
    assert "queue" not in plain.jobspec(base=True)["attributes"]["system"]
    assert hr(
        "queue", "list", "-no", "{queuem} {limits.timelimit!F} {limits.range.effective.ncores}"
    ).stdout.splitlines() == ["batch* 8h 0-6", "debug 30m 0-1", "long inf 0-6", "staff 8h 0-8"]
    assert hr("resource", "info", "-q", "batch").stdout == "3 Nodes, 6 Cores, 0 GPUs\n"


def test_what_a_queue_does_not_take_is_refused_at_submit_and_at_update(hr):
    hr.start(*FOUR_NODES, config=QUEUES)
    for flags, words in {
        "-q nosuch": "there is no queue 'nosuch'; give --queue with one of batch, debug",
        "-t 9h": "the queue batch allows 8h at most, not 9h",
        "-q debug -N1": "the queue debug allows 1 core at most, not 2",
        "-q long": "the queue long allows 2 nodes at least, not 1",
        "-q staff": "the queue staff is not open to",
        "-N4": "never fit in the queue batch: it needs 4 nodes, and the instance has 3",
    }.items():
        assert words in hr.refusal("submit", *flags.split(), "true")
    job = hr.sh("true", urgency=0)
    assert "allows 30m at most" in hr.refusal("update", job.id, "queue=debug")
    job.update(queue="debug", duration=60)
    job.set_urgency("default")
    assert job.wait().nodelist == "node0"


def test_resources_are_listed_by_state(hr):
    hr.start(*FOUR_NODES, "--test-gpus=1", config="resources.pools.matlab = 2")
    hr.sh("sleep 999", ntasks=3, resources={"matlab": 1}).wait_event("start")
    hr("resource", "drain", "1,3", "testing")
    table = [line.split() for line in hr("resource", "list").stdout.splitlines()]
    assert table == [
        ["STATE", "NNODES", "NCORES", "NGPUS", "NODELIST"],
        ["free", "2", "2", "2", "node[0,2]"],
        ["allocated", "2", "3", "0", "node[0-1]"],
        ["down", "2", "4", "2", "node[1,3]"],
        [],
        ["POOL", "FREE", "TOTAL"],
        ["matlab", "1", "2"],
    ]
    assert hr("resource", "list", "-no", "{nnodes} {ncores}").stdout == "4 8\n"
    states = hr("resource", "status", "-no", "{state} {nodelist} {reason}").stdout.splitlines()
    assert states == ["avail node[0,2]", "draining node1 testing", "drained node3 testing"]
    assert hr.json("resource", "list", "--json")["states"]["allocated"]["ncores"] == 3
    assert "node1: already drained" in hr.refusal("resource", "drain", "0-1")
    assert "no node node9; there are node[0-3]" in hr.refusal("resource", "drain", "node[0,9]")
    assert "node0: not drained" in hr.refusal("resource", "undrain", "node0")
    hr("resource", "drain", "--force", "3", "anew")
    assert [n.drain_reason for n in hr.instance.nodes()] == [None, "testing", None, "anew"]


def test_backfill_is_the_default_and_every_pending_job_has_a_reason(hr):
    hr.start(*FOUR_NODES, config="scheduler.queue-depth = 3")
    first = hr.sh("sleep 999", nodes=3, time_limit="1h")
    first.wait_event("start")
    head, long = hr.sh("true", nodes=4, time_limit="1h"), hr.sh("true", time_limit="2h")
    assert hr.sh("true", time_limit="1m").wait().success
    deep = [hr.sh("true") for _ in range(3)][-1]
    sched = hr.info(head.id)["annotations"]["sched"]
    assert sched["t_estimate"] == first.info().expiration
    assert sched["reason_pending"] == "waits for 4 whole nodes"
    assert re.fullmatch(r"nodes,eta:[0-9.]+[mh]", info_column(hr, head))
    assert 7000 < hr.json("why", "--json", long.id)["estimate"] <= 7200
    assert info_column(hr, deep) == "priority"
    hr("job", "urgency", deep.id, "expedite")
    assert deep.wait().success


def test_a_requeue_that_used_no_retry_is_not_listed_as_one(hr):
    hr.start(*FOUR_NODES)
    job = hr.sh("sleep 60; exit 1", retries=1, retry_delay="1h")
    job.wait_event("start")
    hr("queue", "stop")
    hr("job", "requeue", job.id)
    job.wait_event("requeue")
    assert info_column(hr, job) == "requeued,queue-stopped"
    hr("queue", "start")
    next(e for e in job.events(follow=True) if e.name == "requeue" and e.context["attempt"] == 2)
    assert info_column(hr, job).startswith("retry:1")
