"""`--retries` and its companions."""

import pytest

import headrace

from support.harness import await_lines, event_names
from support.steps import contexts, fates, once_each, submitted, waiting

HANGS_ONCE = "echo $HEADRACE_ATTEMPT; [ $HEADRACE_ATTEMPT = 2 ] || exec sleep 999"


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def test_dependents_wait_for_the_last_attempt(hr):
    gate = hr.gate()
    job = hr.sh(f"[ $HEADRACE_ATTEMPT = 2 ] && {gate.wait}", retries=1, makes="s")
    consumer, handler = hr.sh("true", needs="s"), hr.sh("true", needs="s?when=notok")
    job.wait_event("realloc")
    assert waiting(consumer, handler)
    gate.open()
    assert fates(consumer, handler) == ["completed", "skipped"]


def test_only_the_named_exit_codes_are_retried(hr):
    scripts = {"exit 75": 2, "exit 4": 2, "exit 1": 1, "kill -9 $$": 2, "kill $$": 1}
    jobs = {script: hr.sh(script, retries=1, retry_on="137,75,3-5") for script in scripts}
    assert {script: job.wait().attempt for script, job in jobs.items()} == scripts


def test_a_timeout_is_retried_with_a_fresh_limit_and_only_the_last_is_fatal(hr):
    job = hr.sh("exec sleep 999", retries=1, time_limit=0.2)
    assert (job.wait().result, job.info().attempt) == ("TIMEOUT", 2)
    assert [context["type"] for context in contexts(job, "abort")] == ["timeout"]
    assert once_each(job, "exception", "alloc", "finish")


def test_to_retry_on_a_timeout_is_exit_code_142(hr):
    jobs = [hr.sh("exec sleep 999", retries=1, retry_on=[n], time_limit=0.2) for n in (75, 142)]
    assert [(info.result, info.attempt) for info in hr.instance.wait(jobs)] == [
        ("TIMEOUT", 1),
        ("TIMEOUT", 2),
    ]


def test_a_cancel_is_never_retried(hr):
    job = hr.sh(HANGS_ONCE, retries=3)
    await_lines(job)
    job.cancel()
    assert (job.wait().result, job.info().attempt) == ("CANCELED", 1)


def test_a_job_holds_no_core_during_its_delay_and_can_be_canceled_there(hr):
    job = submitted(hr, "-c4", "--retries=1", "--retry-delay=1h", "false")
    requeue = job.wait_event("requeue")
    assert requeue.context["not_before"] > requeue.timestamp
    assert hr.sh("true", cores_per_task=4).wait().success
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert event_names(job)[-6:] == ["requeue", "exception", "finish", "release", "free", "clean"]
    assert headrace.replay(job.events()).result == "CANCELED"


def test_impossible_retry_flags_are_refused(hr):
    assert "need --retries" in hr.refusal("submit", "--retry-on=3", "true")
    assert "0 to 10000" in hr.refusal("submit", "--retries=-1", "true")
    assert "1 to 255" in hr.refusal("submit", "--retries=1", "--retry-on=0", "true")
    assert "soon" in hr.refusal("submit", "--retries=1", "--retry-delay=soon", "true")
