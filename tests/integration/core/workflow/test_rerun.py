"""`rerun`."""

import pytest

import headrace

from support.steps import fates, held, release, waiting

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


def test_a_dependency_on_a_job_follows_its_rerun(hr):
    gate = hr.gate()
    first = hr.sh(f"test -e mended && {gate.wait}")
    second = hr.sh("true", dependencies=f"afterok:{first.id}")
    second.wait()
    (hr.cwd / "mended").touch()
    reruns = hr.instance.rerun(first)
    assert list(reruns) == [first.id, second.id]
    newcomer = hr.sh("true", dependencies=f"afterok:{first.id}")
    assert waiting(newcomer, reruns[second.id])
    assert "is active" in hr.refusal("rerun", first.id)
    gate.open()
    assert fates(newcomer, *reruns.values()) == ["completed"] * 3
    assert first.info().result == "FAILED"


def test_mending_one_of_two_failures_leaves_the_other_as_root_cause(hr):
    a, b = (hr.sh(f"test -e {name}", makes="s") for name in "ab")
    hr.instance.wait([a, b])
    hr.sh("true", needs="s").wait()
    (hr.cwd / "a").touch()
    assert hr.instance.wait(hr.instance.rerun(a).values())[-1].root_cause == b.id
    (hr.cwd / "b").touch()
    assert fates(*hr.instance.rerun(b).values()) == ["completed"] * 2
    assert hr.sh("true", needs="s").wait().success


def test_a_chain_resumes_in_order_from_the_link_that_broke(hr):
    links = [hr.sh(f"test {n} != 2 -o -e ok && echo {n} >> log", updates="s") for n in range(5)]
    hr.instance.wait(links)
    (hr.cwd / "ok").touch()
    assert fates(*hr.instance.rerun_failed().values()) == ["completed"] * 3
    assert (hr.cwd / "log").read_text().split() == list("01234")


def test_canceled_jobs_and_their_victims_are_rerun_only_on_request(hr):
    job = hr.sh("test -e ok || { echo waiting; sleep 999; }", makes="s")
    consumer = hr.sh("true", needs="s")
    job.wait_event("start")
    job.cancel()
    consumer.wait()
    (hr.cwd / "ok").touch()
    assert hr.instance.rerun_failed() == {}
    reruns = hr("rerun", "--failed", "--canceled").stdout.split()
    assert fates(*map(hr.instance.job, reruns)) == ["completed"] * 2


def test_a_job_that_waited_for_a_failed_dag_is_rerun_with_it(hr):
    member = held(hr, "test -e ok", dag="d")
    hr.instance.dag("d").close()
    after = hr.sh("true", dependencies="dag:d")
    release(member)
    assert fates(after) == ["knock_on"]
    (hr.cwd / "ok").touch()
    assert hr.instance.rerun_failed(dag="d")[after.id].wait().success


@pytest.mark.filterwarnings("ignore:no producer")
def test_a_consumer_that_is_rerun_after_symbol_clear_is_cured(hr):
    hr.sh("false", makes="s")
    consumer = hr.sh("true", needs="s")
    assert "symbol clear" in consumer.wait().exception.note
    hr.instance.clear_symbol("s")
    assert fates(*hr.instance.rerun(consumer).values()) == ["completed"]


def test_rerun_takes_ids_or_failed_and_refuses_an_unknown_id(hr):
    assert "either" in hr.refusal("rerun", status=2)
    assert "either" in hr.refusal("rerun", "--failed", "1", status=2)
    assert "no such job" in hr.refusal("rerun", "12345")


def test_a_rerun_is_refused_by_a_queue_that_no_longer_admits_its_user(hr):
    job = hr.sh("false")
    job.wait()
    hr("shutdown")
    hr.start(config="policy.access.allow-user = ['nobody']")
    assert "is not open to" in hr.refusal("rerun", job.id)
