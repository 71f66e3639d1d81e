"""`rerun`."""

import pytest

from support.steps import fates, held, release, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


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
