"""`--retries` and its companions."""

import pytest

import headrace

from support.harness import await_lines, event_names, kill_and_wait
from support.steps import contexts, fates, once_each, submitted, waiting

pytestmark = pytest.mark.usefixtures("four_cores")

HANGS_ONCE = "echo $HEADRACE_ATTEMPT; [ $HEADRACE_ATTEMPT = 2 ] || exec sleep 999"


def test_attempts_share_one_id_and_one_set_of_whole_job_events(hr):
    script = "n=$HEADRACE_ATTEMPT; echo out $n; echo err $n >&2; exit $((3 - n))"
    job = submitted(hr, "--retries=5", "sh", "-c", script)
    assert (job.wait().result, job.info().attempt) == ("COMPLETED", 3)
    assert event_names(job)[4:] == [
        *("alloc", "start", "requeue", "realloc", "requeue", "realloc"),
        *("finish", "release", "free", "clean"),
    ]
    assert contexts(job, "requeue") == [
        {"attempt": 1, "status": 2 << 8},
        {"attempt": 2, "status": 1 << 8},
    ]
    assert hr("job", "attach", job.id).stdout == "out 1\nout 2\nout 3\n"
    assert job.output("stderr", attempt=2) == "err 2\n"
    assert headrace.replay(job.events()).result == "COMPLETED"


def test_an_output_file_keeps_every_attempt(hr):
    (hr.cwd / "out").write_text("stale\n")
    info = hr.sh("echo $HEADRACE_ATTEMPT; exit 4", retries=2, output="out").wait()
    assert (info.returncode, info.attempt) == (4, 3)
    assert (hr.cwd / "out").read_text() == "1\n2\n3\n"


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


def test_a_lost_node_is_retried_whatever_the_codes(hr):
    job = hr.sh(HANGS_ONCE, retries=1, retry_on=[75])
    await_lines(job)
    kill_and_wait(hr.agent_pid())
    assert job.wait().success
    assert job.output() == "1\n2\n"
    assert "exception" not in event_names(job)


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


def test_the_next_attempt_follows_the_delay(hr):
    job = hr.sh("[ $HEADRACE_ATTEMPT = 2 ]", retries=1, retry_delay="0.2s")
    assert job.wait().success
    assert job.wait_event("realloc").timestamp >= contexts(job, "requeue")[0]["not_before"]


def test_later_attempts_get_an_empty_stdin_but_read_an_input_file_again(hr):
    script = "cat; [ $HEADRACE_ATTEMPT = 2 ]"
    done = hr("run", "--retries=1", "sh", "-c", script, input="typed\n")
    assert done.stdout == "typed\n"
    (hr.cwd / "in").write_text("filed\n")
    assert hr("run", "--retries=1", "--input=in", "sh", "-c", script).stdout == "filed\n" * 2


def test_a_missing_product_is_retried(hr):
    job = hr.sh("[ $HEADRACE_ATTEMPT = 1 ] || touch out", retries=1, makes="file:out")
    assert (job.wait().result, job.info().attempt) == ("COMPLETED", 2)


def test_impossible_retry_flags_are_refused(hr):
    assert "need --retries" in hr.refusal("submit", "--retry-on=3", "true")
    assert "0 to 10000" in hr.refusal("submit", "--retries=-1", "true")
    assert "1 to 255" in hr.refusal("submit", "--retries=1", "--retry-on=0", "true")
    assert "soon" in hr.refusal("submit", "--retries=1", "--retry-delay=soon", "true")
