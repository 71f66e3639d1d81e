"""Queues, drains, reasons and policies, through the commands and on real agents."""

import json
import re

import pytest

from support.harness import sorted_lines
from support.paths import ROOT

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
SCHEDULING_PAGE = ROOT / "docs/scheduler-plugins.md"


def info_column(hr, job):
    return hr("jobs", "-no", "{contextual_info}", job.id).stdout.strip()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[queues.a]\nparent = 'b'", "queues.a: the parent 'b'"),
        ("policy.jobspec.defaults.system.queue = 'a'", "the default queue 'a'"),
        ("[queues.a]\npolicy.limits.duration = 'soon'", "'soon' is not a duration"),
        ("resources.pools.core = 1", "a pool cannot be called core"),
        ("scheduler.policy = 'eazy'", "no scheduling policy 'eazy'; known: fcfs"),
        ("node.prolog = 'true'", "node.prolog: Expected array"),
    ],
)
def test_a_bad_configuration_is_refused_and_not_saved(hr, config, words):
    (hr.cwd / "bad.toml").write_text(config)
    assert words in hr.refusal("start", "--state", hr.state, "--config-path=bad.toml", "true")
    assert hr.sh("true").wait().success


def test_stopped_and_disabled_queues_and_drains_outlast_a_restart(hr):
    hr.start(*FOUR_NODES, config=QUEUES)
    assert "name a queue, or give --all" in hr.refusal("queue", "stop", status=2)
    assert (
        hr("queue", "stop", "-m", "upgrade", "batch").stdout
        == "batch: Scheduling is stopped: upgrade\n"
    )
    hr("resource", "drain", "node0", "new", "fans")
    waiting, debug = hr.sh("true", queue="long", nodes=2), hr.sh("true", queue="debug")
    hr("queue", "disable", "-m", "full", "debug")
    hr("shutdown")
    hr.start()
    assert "the queue debug is disabled: full" in hr.refusal("submit", "-q", "debug", "true")
    assert "long: Scheduling is stopped (parent)" in hr("queue", "status").stdout
    assert "the queue batch is stopped (upgrade)" in waiting.why()
    assert "node0 is drained (new fans)" in debug.why()
    assert [info_column(hr, job) for job in (waiting, debug)] == ["queue-stopped", "node-drained"]
    hr("queue", "idle")
    hr("queue", "start", "--all")
    hr("queue", "drain", "-q", "batch")
    hr("resource", "undrain", "0")
    assert waiting.info().success and debug.wait().success


def test_the_one_queue_stops_even_in_a_stream_of_short_jobs(hr):
    hr.start("--test-size=1", "--test-cores=1")
    ids = hr.submit("--cc=1-400", "true").split()
    hr.instance.job(ids[30]).wait()
    hr("queue", "stop")
    hr("queue", "idle")
    before = hr.instance.stats().completed
    hr.kill_manager()
    assert hr("queue", "status").stdout == "Job submission is enabled\nScheduling is stopped\n"
    assert hr.instance.stats().completed == before
    hr("queue", "start")
    hr("queue", "drain")
    assert hr.instance.stats().completed == 400


def test_several_slots_and_tasks_are_one_job(hr):
    hr.start(*FOUR_NODES, "--test-gpus=1")
    show = "echo $0 $FLUX_TASK_RANK/$FLUX_JOB_SIZE {{node.name}} $CUDA_VISIBLE_DEVICES $ROLE"
    core = {"type": "core", "count": 1}
    slots = [
        {"type": "slot", "count": 1, "label": "db", "with": [core, {"type": "gpu", "count": 1}]},
        {"type": "slot", "count": 1, "label": "reader", "with": [core]},
    ]
    tasks = [
        {"command": ["sh", "-c", show, label], "slot": label, "count": {"per_slot": 1}}
        for label in ("db", "reader")
    ]
    tasks[1]["attributes"] = {"environment": {"ROLE": "second"}}
    document = {"version": 999, "resources": [{"type": "node", "count": 2, "with": slots}]}
    (hr.cwd / "job.json").write_text(json.dumps(document | {"tasks": tasks, "attributes": {}}))
    job = hr("job", "submit", "job.json").stdout.strip()
    assert sorted_lines(hr("job", "attach", job)) == [
        "db 0/4 node0 0",
        "db 1/4 node1 0",
        "reader 2/4 node0 -1 second",
        "reader 3/4 node1 -1 second",
    ]


def test_the_flags_for_shapes_sockets_memory_and_constraints(hr):
    hr.start(
        "--test-size=2", "--test-cores=4", "--test-sockets=2", config="resources.node-memory = '1G'"
    )
    flags = ("--shape=slot/socket=2/core", "--mem=1G", "--requires=-host:node0")
    assert hr("run", *flags, "echo", "{{node.name}}", "{{node.cores}}").stdout == "node1 0,2\n"
    assert "no node has more than 1G" in hr.refusal("run", "--mem=1025M", "true")
    assert "a number and a unit" in hr.refusal("run", "--mem=100", "true")


def install_policy(hr, name, source):
    site = hr.root / "site"
    (info := site / f"{name}-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (class_name,) = re.findall(r"class (\w+)", source)
    (info / "entry_points.txt").write_text(f"[headrace.schedulers]\n{name} = {name}:{class_name}\n")
    (site / f"{name}.py").write_text(source)


@pytest.fixture
def with_plugins(hr):
    (hr.root / "site").mkdir()
    hr.env["PYTHONPATH"] = str(hr.root / "site")
    return hr.start("--test-size=2", "--test-cores=1")


def test_the_manuals_policy_is_loaded_under_a_running_job(with_plugins):
    hr, gate = with_plugins, with_plugins.gate()
    first = hr.sh(gate.wait)
    first.wait_event("start")
    jobs = [hr.sh("true", nodes=2, time_limit=seconds) for seconds in (300, 100, 200)]
    install_policy(
        hr, "smallest", re.search(r"```python\n(.*?)```", SCHEDULING_PAGE.read_text(), re.S)[1]
    )
    hr("sched", "load", "smallest")
    hr.kill_manager()
    assert hr("sched", "status").stdout == "smallest, queue depth 32\n"
    gate.open()
    started = sorted(hr.instance.wait(jobs), key=lambda info: info.t_run)
    assert [info.duration for info in started] == [100, 200, 300]
    hr("sched", "load", "easy")
    assert jobs[0].resource_set()["scheduling"] == {"core_seconds": 600}
    assert first.info().success


def test_a_policy_that_raises_suspends_scheduling_and_harms_no_job(with_plugins):
    hr, gate = with_plugins, with_plugins.gate()
    source = "import headrace\nclass Broken(headrace.SchedulingPolicy):\n"
    install_policy(
        hr, "broken", source + " def schedule(self, cycle): cycle.start(cycle.queue[0]); 1/0"
    )
    assert "known: fcfs, easy, easy-sjbf, conservative, learned, broken" in hr.refusal(
        "sched", "load", "x"
    )
    hr("sched", "load", "broken")
    first, second = hr.sh(gate.wait), hr.sh("true")
    assert "its policy raised ZeroDivisionError" in second.why()
    assert "suspended" in hr("sched", "status", status=1).stdout
    gate.open()
    assert first.wait().success
    hr("sched", "load", "easy")
    assert second.wait().success
