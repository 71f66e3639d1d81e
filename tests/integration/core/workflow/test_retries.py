"""`--retries` and its companions."""

import pytest

import headrace

from support.harness import await_lines, event_names, kill_and_wait
from support.steps import contexts, submitted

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


def test_a_lost_node_is_retried_whatever_the_codes(hr):
    job = hr.sh(HANGS_ONCE, retries=1, retry_on=[75])
    await_lines(job)
    kill_and_wait(hr.agent_pid())
    assert job.wait().success
    assert job.output() == "1\n2\n"
    assert "exception" not in event_names(job)


def test_the_next_attempt_follows_the_delay(hr):
    job = hr.sh("[ $HEADRACE_ATTEMPT = 2 ]", retries=1, retry_delay="0.2s")
    assert job.wait().success
    assert job.wait_event("realloc").timestamp >= contexts(job, "requeue")[0]["not_before"]


def test_run_fails_if_piped_input_cannot_be_given_again(hr):
    run = hr.spawn("run", "--retries=1", "tee", "copy")
    print("typed", file=run.stdin, flush=True)
    assert run.stdout.readline() == "typed\n"
    kill_and_wait(hr.agent_pid())
    assert run.wait() != 0
    assert "its piped input is gone" in run.stderr.read()


@pytest.mark.parametrize("attaches", [False, True], ids=["run", "attach"])
def test_no_attempt_follows_one_that_took_piped_input(hr, attaches):
    words = "--retries=1", "sh", "-c", "cat; [ $HEADRACE_ATTEMPT = 2 ]"
    command = ("job", "attach", hr.submit(*words)) if attaches else ("run", *words)
    assert "its piped input is gone" in hr(*command, input="typed\n", status=1).stderr
    info = hr.instance.last()[0].info()
    assert (info.result, info.attempt) == ("FAILED", 1)
    assert "not retried, because its piped input" in hr("why", info.id).stdout


def test_a_job_is_tried_again_with_no_input_or_an_input_file(hr):
    script = "cat; [ $HEADRACE_ATTEMPT = 2 ]"
    assert "trying again" in hr("run", "--retries=1", "sh", "-c", script, input="").stderr
    (hr.cwd / "in").write_text("filed\n")
    assert hr("run", "--retries=1", "--input=in", "sh", "-c", script).stdout == "filed\n" * 2


def test_a_missing_product_is_retried(hr):
    job = hr.sh("[ $HEADRACE_ATTEMPT = 1 ] || touch out", retries=1, makes="file:out")
    assert (job.wait().result, job.info().attempt) == ("COMPLETED", 2)
