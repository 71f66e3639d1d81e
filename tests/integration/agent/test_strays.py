"""Processes that a job's tasks leave behind."""

import os

import pytest

from support.harness import await_lines, is_gone

STRAYS = {
    "background": "sleep 999 & echo $!",
    "new-session": "setsid sleep 999 & echo $!",
    "orphan": "(setsid sleep 999 >/dev/null 2>&1 & echo $!)",
    "no-environment": "(setsid env -i sleep 999 >/dev/null 2>&1 & echo $!)",
    "deaf": "(trap '' TERM HUP INT; setsid sleep 999 & echo $!)",
}
each_stray = pytest.mark.parametrize("stray", STRAYS.values(), ids=STRAYS)


@each_stray
def test_a_stray_is_gone_before_its_core_is_reused(hr, stray):
    hr.start("--test-size=1", "--test-cores=1")
    first = hr.sh(f"{{ {stray}; }} > pid; echo kept")
    second = hr.sh("test ! -e /proc/$(cat pid)")
    assert second.wait().success
    assert first.info().success
    assert first.output() == "kept\n"


@each_stray
def test_a_stray_of_a_canceled_job_is_gone_when_the_job_ends(hr, stray):
    hr.start(config='[node]\nkill-grace = "0.2s"')
    job = hr.sh(f"{stray}; exec sleep 999")
    (pid,) = await_lines(job)
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert is_gone(int(pid))


def test_run_returns_with_the_task_though_a_stray_holds_its_output_open(hr):
    done = hr("run", "sh", "-c", "sleep 999 & printf unfinished; exit 4", status=4)
    assert done.stdout == "unfinished"


def test_a_daemon_lives_as_long_as_its_own_job_whatever_others_do(hr):
    hr.start("--test-size=1", "--test-cores=2")
    gate = hr.gate()
    owner = hr.sh(f"{STRAYS['orphan']}; {gate.wait}")
    daemon = int(await_lines(owner)[0])
    other = hr.sh(STRAYS["orphan"])
    other.wait()
    assert is_gone(int(other.output()))
    assert not is_gone(daemon)
    gate.open()
    owner.wait()
    assert is_gone(daemon)


def test_a_stray_that_keeps_printing_does_not_keep_the_job_alive(hr):
    job = hr.sh("setsid sh -c 'while :; do echo tick; done' & exit 0")
    assert job.wait().success


def test_shutdown_ends_strays(hr):
    job = hr.sh(f"{STRAYS['new-session']}; exec sleep 999")
    pid = int(await_lines(job)[0])
    assert os.path.exists(f"/proc/{pid}")
    hr("shutdown")
    assert is_gone(pid)
