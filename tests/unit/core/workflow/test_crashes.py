"""Workflows with the manager killed in their midst."""

import pytest

from headrace import Jobspec

from support.harness import await_lines, event_names
from support.steps import fates, most_at_once, once_each, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def test_rounds_and_clears_are_remembered(hr):
    bad = hr.sh("false", makes=["kept", "cleared"])
    bad.wait()
    hr.instance.clear_symbol("cleared")
    hr.kill_manager()
    assert hr.sh("true", needs="kept").wait().root_cause == bad.id
    assert hr.sh("true", updates="cleared").wait().success


def test_retries_keep_their_count_and_their_delay(hr):
    gate = hr.gate()
    delayed = hr.sh("false", retries=1, retry_delay="1h")
    job = hr.sh(f"echo $HEADRACE_ATTEMPT; {gate.wait}; false", retries=2)
    delayed.wait_event("requeue")
    for attempt in (1, 2, 3):
        await_lines(job, attempt)
        hr.kill_manager()
        gate.open()
    assert job.wait().attempt == 3
    assert job.output() == "1\n2\n3\n"
    assert once_each(job, "alloc", "start", "finish", "free")
    assert "realloc" not in event_names(delayed)


def test_a_throttle_keeps_its_limit(hr):
    hr("queue", "stop")
    jobs = hr.instance.submit_many([Jobspec.from_command(["true"])] * 8, throttle=2)
    jobs[1].wait_event("depend")
    hr.kill_manager()
    assert waiting(*jobs[2:])
    hr("queue", "start")
    assert fates(*jobs) == ["completed"] * 8
    assert most_at_once(hr, jobs) <= 2
