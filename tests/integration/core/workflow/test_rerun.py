"""`rerun`."""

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
