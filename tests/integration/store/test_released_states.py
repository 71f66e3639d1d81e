"""Whole state directories, as crashes of released versions left them, open with nothing lost.

`released/make_state.py` writes one. Once released, an archive never changes.
"""

import os
import tarfile

import pytest

from headrace.version import __version__

from support.paths import RELEASED

ARCHIVES = sorted(RELEASED.glob("state-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(hr, request):
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(hr.root)
    return hr


def test_this_version_has_one():
    assert f"state-{__version__}.tar.xz" in [path.name for path in ARCHIVES]


def test_a_check_finds_nothing(released):
    assert released("check").stdout == "checked 12 jobs: nothing is wrong\n"


def test_its_jobs_have_details_and_its_failures_a_cause(released):
    released("start", "--detach")
    jobs = released.instance.jobs(states=["active", "inactive"], user="all", details=True)
    assert len(jobs) == 12 and all(job.command and job.params == {} for job in jobs)
    if jobs[0].userid == os.geteuid():
        causes = {cause.example.name: cause for cause in released.instance.failures()}
        assert (causes["failed"].took_down, causes["timeout"].kind) == (1, "timeout")


def test_it_opens_whole_and_its_pending_jobs_run(released):
    assert released("start", "--detach").stderr == ""
    instance = released.instance
    listed = instance.jobs(states=["active", "inactive"], user="all")
    jobs = {info.name: instance.job(info.id) for info in listed}
    assert [jobs[name].info().state for name in ("held", "last stage")] == ["SCHED", "DEPEND"]
    jobs["held"].set_urgency("default")
    assert {name: job.wait().status for name, job in jobs.items()} == {
        "completed": "COMPLETED",
        "timeout": "TIMEOUT",
        "canceled": "CANCELED",
        "failed": "FAILED",
        "knock-on": "FAILED",
        "first stage": "COMPLETED",
        "held": "COMPLETED",
        "last stage": "COMPLETED",
        "spooled": "COMPLETED",  # its exit was only in the spool
        "cleanup": "CANCELED",
        "running": "FAILED",
        "queued": "COMPLETED",
    }
    assert [jobs["completed"].output(s) for s in ("stdout", "stderr")] == ["out\n", "err\n"]
    assert jobs["spooled"].output().endswith("\nlate\n")
    assert [jobs[name].output() for name in ("last stage", "queued")] == ["last\n", "queued\n"]
    assert jobs["knock-on"].info().root_cause == jobs["failed"].id
    assert "node failure on node1" in jobs["running"].info().exception.note
    assert instance.reap().name == "completed"
    assert [(node.host, node.drain_reason) for node in instance.nodes()][1] == ("node1", "kept")
    assert sum(usage.jobs for usage in instance.usage()) == 13  # one has been purged
    assert instance.submit(["true"]).id > max(info.id for info in listed)
    released("shutdown")
    released("check")
