"""A disk that takes no more writes, simulated by a limit on the manager's file size."""

import contextlib
import resource

import pytest

import headrace

from support.harness import await_lines, wait_for_exit


@contextlib.contextmanager
def full_disk(hr):
    pid = hr.instance.uptime()["pid"]
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
    assert hr.instance.uptime()["pid"] == pid


def test_a_submit_that_cannot_be_stored_gets_no_id_and_never_runs(hr):
    earlier = hr.sh("true")
    earlier.wait()
    with full_disk(hr):
        assert str(hr.state) in hr.refusal("submit", "touch", "refused")
        assert hr("jobs", "-ano", "{result}").stdout == "COMPLETED\n"
    later = hr.sh("true")
    assert later.wait().success
    assert hr.instance.last(None) == [later, earlier]
    assert not (hr.cwd / "refused").exists()
    assert [entry.seq for entry in hr.instance.journal()] == [*range(1, 21)]


def test_a_cancel_that_cannot_be_stored_does_not_happen(hr):
    gate = hr.gate()
    job = hr.sh(f"echo ready; {gate.wait}")
    await_lines(job)
    with full_disk(hr), pytest.raises(headrace.StateError):
        job.cancel()
    gate.open()
    assert job.wait().success


def test_a_job_that_ends_meanwhile_is_recorded_once_there_is_room(hr):
    hr.start("--test-size=1", "--test-cores=1")
    gate = hr.gate()
    job, next_one = hr.sh(f"echo $$; {gate.wait}; echo more; exit 5"), hr.sh("echo once >> ran")
    (pid,) = await_lines(job)
    with full_disk(hr):
        gate.open()
        wait_for_exit(int(pid))
        hr.refusal("submit", "true")
        assert job.info().state == "RUN"
    assert job.wait().returncode == 5
    assert job.output() == f"{pid}\nmore\n"
    assert next_one.wait().success
    assert (hr.cwd / "ran").read_text() == "once\n"
