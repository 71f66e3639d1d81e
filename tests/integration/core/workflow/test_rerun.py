"""`rerun`."""

from collections import Counter

import pytest

import headrace

pytestmark = pytest.mark.usefixtures("four_cores")


def test_the_failed_jobs_of_a_dag_are_rerun_with_what_they_took_down(hr):
    hr.sh("false").wait()
    hr.sh("touch in.1 in.3", dag="d", makes="inputs")
    script = "test -e in.{cc} && echo {cc} >> ran"
    hr.submit("--dag=d", "--needs=inputs", "--makes=runs", "--cc=1-4", "sh", "-c", script)
    hr.sh("sort ran", dag="d", needs="runs")
    assert hr.instance.dag("d").wait().failed == 2
    for name in ("in.2", "in.4"):
        (hr.cwd / name).touch()
    originals = hr("rerun", "--failed", "--dag=d", "--dry-run").stdout.split()
    reruns = list(map(hr.instance.job, hr("rerun", "--failed", "--dag=d").stdout.split()))
    status = hr.instance.dag("d").wait()
    assert (status.completed, status.total, status.root_causes) == (6, 6, ())
    assert [job.info().rerun_of for job in reruns] == list(map(headrace.JobID, originals))
    assert reruns[-1].output() == "1\n2\n3\n4\n"
    assert "nothing has failed" in hr("rerun", "--failed", "--dag=d").stderr


def test_a_rerun_is_refused_by_a_queue_that_no_longer_admits_its_user(hr):
    job = hr.sh("false")
    job.wait()
    hr("shutdown")
    hr.start(config="policy.access.allow-user = ['nobody']")
    assert "is not open to" in hr.refusal("rerun", job.id)


def test_what_is_stale_is_rerun_after_a_kill_and_then_nothing_is(hr):
    (hr.cwd / "sub").mkdir()
    (hr.cwd / "sub/in put").write_text("one")
    files = "--needs=file:in put", "--makes=file:../out"
    first = hr.submit("--dag=d", "--cwd=sub", *files, "cp", "in put", "../out")
    hr.submit("--dag=d", "--needs=file:out", "--makes=file:copy", "cp", "out", "copy")
    hr("dag", "wait", "d")
    assert hr("rerun", "--stale", "--dag=d").stdout == ""
    (hr.cwd / "sub/in put").write_text("three")
    hr.kill_manager()
    assert f"{first} (cp): its input" in hr("rerun", "--stale", "--dag=d", "--dry-run").stderr
    assert len(hr("rerun", "--stale", "--dag=d").stdout.split()) == 2
    hr("dag", "wait", "d")
    assert (hr.cwd / "copy").read_text() == "three"
    assert hr("rerun", "--stale", "--dag=d").stdout == ""


def test_short_jobs_stop_at_their_limit_on_failures_and_go_on_after_a_rerun(hr):
    script = "test {cc} -le 100 -o -e mended"
    hr("submit", "--cc=1-1500", "--max-fails=5", "--wait", "sh", "-c", script, status=1)
    fates = Counter(job.fate for job in hr.instance.iter_jobs(states=["inactive"]))
    assert 5 <= fates["failed"] < 5 + 4 and fates["canceled"] > 1300
    (hr.cwd / "mended").touch()
    reruns = hr.instance.rerun_failed(canceled=True)
    assert len(reruns) == 1500 - fates["completed"]
    assert all(job.success for job in hr.instance.wait(reruns.values()))
