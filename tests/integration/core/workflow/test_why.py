"""`why`, in every state."""

import pytest

from support.harness import await_lines
from support.steps import held

pytestmark = pytest.mark.usefixtures("four_cores")


def test_a_canceled_job_that_lingers_says_so(hr):
    job = hr.sh("trap '' TERM; echo ready; sleep 999")
    await_lines(job)
    job.cancel("enough")
    assert "was canceled: enough" in job.why()


def test_an_ended_job_says_how(hr):
    canceled, good = held(hr), hr.sh("true")
    canceled.cancel("no need")
    cases = {
        good: "and completed",
        canceled: "was canceled: no need",
        hr.sh("kill -9 $$"): "exited with code 137 (Killed)",
        hr.sh("sleep 999", time_limit=0.1): "reached its time limit",
        hr.instance.submit(["no-such-program"]): "no-such-program",
        hr.sh("echo no $HEADRACE_ATTEMPT >&2; false", retries=1): 'stderr ends: "no 2"',
        hr.sh("true", dependencies=f"afternotok:{good.id}"): "never ran",
    }
    hr.instance.wait(cases)
    for job, words in cases.items():
        assert words in job.why().partition(") ")[2]


def test_stderr_that_went_to_a_file_is_shown_too(hr):
    job = hr.sh("echo bad mesh >&2; exit 2", output="run.log")
    job.wait()
    assert "bad mesh" in job.why()
