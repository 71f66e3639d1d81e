import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from headrace.agent.launch import cgroups
from headrace.agent.launch.cgroups import Cgroups
from headrace.system.machine import own_cgroups

from support.using import MIB, await_fresh_reading, await_reading, python

GREEDY = [sys.executable, "-c", "print(len(b'x' * (300 << 20)))"]


@pytest.fixture
def cgroup():
    """A memory cgroup of the test's own, of the version that has that controller here."""
    parent = next(filter(None, map(parent_of_memory_groups, own_cgroups("memory"))), None)
    if parent is None:
        pytest.skip("this process has no memory cgroup that it may write to")
    (path := parent / f"headrace-test-{os.getpid()}").mkdir()
    yield path
    path.rmdir()  # which fails if a job's cgroup was left in it


def parent_of_memory_groups(own):
    if not os.access(own, os.W_OK):
        return None
    if (own / "memory.limit_in_bytes").exists():
        return own
    # In version 2 a cgroup that holds processes cannot hand out memory, so use the one above.
    for level in (own, own.parent):
        handed_out = level / "cgroup.subtree_control"
        if os.access(handed_out, os.W_OK) and "memory" in handed_out.read_text().split():
            return level
    # A container's top cgroup has none above. Its processes move down a level, as for an agent.
    return own if (own / "memory.max").exists() and Cgroups(str(own)).enforced else None


def test_memory_is_enforced_in_a_delegated_cgroup(cgroup, hr):
    hr.start("--test-size=1", "--test-cores=2", config=f"node.cgroup = '{cgroup}'")
    greedy, modest = (hr.instance.submit(GREEDY, mem=mem) for mem in ("100M", "400M"))
    assert greedy.wait().exception.type == "oom"
    assert "ran out of its memory, 100M on node0" in greedy.why()
    assert modest.wait().success and hr.instance.nodes()[0].enforces_memory


def test_a_job_fails_though_its_task_outlives_the_process_that_was_killed(cgroup, hr):
    hr.start("--test-size=1", config=f"node.cgroup = '{cgroup}'")
    job = hr.sh(f"{shlex.join(GREEDY)}; {hr.gate().wait}", mem="100M")
    assert job.wait().exception.type == "oom"


def test_an_auto_job_is_tried_again_in_a_larger_cgroup(cgroup, hr):
    hr.start("--test-size=1", config=f"node.cgroup = '{cgroup}'")
    hr.submit("--cc=1-3", "--wait", "--mem=auto", "--job-name=fit", "true")
    job = hr.instance.submit(GREEDY, mem="auto", name="fit")
    assert job.wait().success and (job.info().attempt, job.info().mem) == (4, 512 * MIB)


def test_only_the_task_is_in_its_cgroup(cgroup, hr):
    hr.start("--test-size=1", "--test-cores=1", config=f"node.cgroup = '{cgroup}'")
    inside, outside = (hr("run", *mem, "cat", "/proc/self/cgroup") for mem in (["--mem=50M"], []))
    assert f"{cgroup.name}/job." in inside.stdout and "/job." not in outside.stdout
    assert hr.instance.submit(GREEDY, mem="1M").wait().exception.type == "oom"


def test_a_cgroup_shows_a_brief_peak_of_several_processes(cgroup, hr):
    hr.start("--test-size=1", config=f"node.cgroup = '{cgroup}'")
    gate = hr.gate()
    job = hr.instance.submit(
        python(f"""
import os
os.system("{gate.wait}")
for _ in range(3):
    kept = b"x" * (30 << 20)
    if os.fork():
        os.wait()
        os._exit(0)
"""),
        mem="400M",
    )
    await_reading(job)
    gate.open()
    info = job.wait()
    assert 90 * MIB <= info.peak_mem < 120 * MIB
    assert hr.instance.submit(["true"], mem="50M").wait().peak_mem < 4 * MIB


@pytest.mark.parametrize("then", ["true", "rm {}"])
def test_the_page_cache_is_not_the_jobs_need(cgroup, hr, tmp_path, then):
    hr.start("--test-size=1", config=f"node.cgroup = '{cgroup}'")
    if subprocess.check_output(["stat", "-fc%T", tmp_path]) == b"tmpfs\n":
        tmp_path = Path("/var/tmp")  # a file in memory is a need
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        write = f"head -c 100M /dev/zero > {folder}/data; {then.format(f'{folder}/data')}"
        assert hr.sh(write, mem="400M").wait().peak_mem < 10 * MIB
        gate = hr.gate()
        job = hr.sh(f"{write}; {gate.wait}", mem="400M")
        await_fresh_reading(job)
        gate.open()
        assert job.wait().peak_mem < 10 * MIB


def test_without_a_cgroup_it_is_only_counted(hr):
    hr.start("--test-size=1", config="node.cgroup = '/no/such/cgroup'")
    assert hr.instance.submit(GREEDY, mem="100M").wait().success
    assert not hr.instance.nodes()[0].enforces_memory


def test_the_files_of_a_version_2_cgroup(tmp_path):
    (tmp_path / "cgroup.controllers").write_text("memory\n")
    (tmp_path / "cgroup.procs").write_text("123\n")
    group = Cgroups(str(tmp_path)).limit("a", 4096)
    written = ("headrace/cgroup.procs", "cgroup.subtree_control", "job.a/memory.max")
    assert [(tmp_path / name).read_text() for name in written] == ["123", "+memory", "4096"]
    (tmp_path / "job.a/memory.events").write_text("oom 1\noom_kill 1\n")
    assert group.ran_out()


@pytest.mark.parametrize(("answer", "enforced"), [("yes", True), ("no", False)])
def test_a_systemd_that_leaves_no_mark_is_asked(tmp_path, monkeypatch, answer, enforced):
    (scope := tmp_path / "user@1000.service/run-r1.scope").mkdir(parents=True)
    for name in ("cgroup.controllers", "cgroup.procs", "memory.max"):
        (scope / name).touch()
    script = f'#!/bin/sh\necho "$@" > {tmp_path}/asked; echo Delegate={answer}'
    (tmp_path / "systemctl").write_text(script)
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cgroups, "own_cgroups", lambda _: [scope])
    assert Cgroups(None).enforced == enforced
    assert (tmp_path / "asked").read_text() == "--user show --property=Delegate -- run-r1.scope\n"
