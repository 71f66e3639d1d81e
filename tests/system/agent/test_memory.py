import os
import sys

import pytest

from headrace.agent.launch.cgroups import Cgroups
from headrace.system.machine import own_cgroups

GREEDY = [sys.executable, "-c", "print(len(b'x' * (300 << 20)))"]


@pytest.fixture
def cgroup():
    """A child of this process's own memory cgroup."""
    for own in own_cgroups("memory"):
        if (own / "memory.limit_in_bytes").exists() and os.access(own, os.W_OK):
            (path := own / f"headrace-test-{os.getpid()}").mkdir()
            yield path
            path.rmdir()  # which fails if a job's cgroup was left in it
            return
    pytest.skip("this process has no memory cgroup of version 1 that it may write to")


def test_memory_is_enforced_in_a_delegated_cgroup(cgroup, hr):
    hr.start("--test-size=1", "--test-cores=2", config=f"node.cgroup = '{cgroup}'")
    greedy, modest = (hr.instance.submit(GREEDY, mem=mem) for mem in ("100M", "400M"))
    assert greedy.wait().exception.type == "oom"
    assert "ran out of its memory, 100M on node0" in greedy.why()
    assert modest.wait().success and hr.instance.nodes()[0].enforces_memory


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
