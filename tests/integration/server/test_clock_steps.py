"""The wall clock steps by an hour, for the processes of one instance only."""

import os
import time

import pytest

import headrace

from support.harness import await_lines, event_names

HOUR = 3600
# Python runs this as it starts. The offset is the target of a link, so that it changes at once.
SITECUSTOMIZE = """
import os, time
real = time.time
time.time = lambda: real() + float(os.readlink({link!r}))
"""

either_way = pytest.mark.parametrize("seconds", [HOUR, -HOUR], ids=["forward", "back"])


@pytest.fixture
def step_clock(hr, monkeypatch):
    (site := hr.root / "site").mkdir()
    link = site / "offset"
    link.symlink_to("0")
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE.format(link=str(link)))
    hr.env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(site), hr.env.get("PYTHONPATH"))))
    monkeypatch.setenv("PYTHONPATH", hr.env["PYTHONPATH"])

    def step(seconds):
        (site / "next").symlink_to(str(seconds))
        (site / "next").replace(link)

    return step


def check_times_are_sane(hr):
    for job in hr.instance.last(None):
        stamps = [event.timestamp for event in job.events()]
        assert stamps == sorted(stamps)
    runtimes = hr("jobs", "-ano", "{runtime}").stdout.split()
    assert runtimes and all(float(runtime) >= 0 for runtime in runtimes)
    assert all(usage.core_seconds >= 0 for usage in hr.instance.usage())


@either_way
def test_during_a_job_with_a_time_limit(hr, step_clock, seconds):
    hr.start("--test-size=2", "--test-cores=2")
    agents, gate = hr.instance.uptime()["agents"], hr.gate()
    began = time.monotonic()
    limited = hr.instance.job(hr.submit("-t", "5s", "sh", "-c", "echo; exec sleep 999"))
    roomy = hr.sh(f"echo; {gate.wait}", time_limit="30m")
    await_lines(limited), await_lines(roomy)
    step_clock(seconds)
    later = hr.sh("true")
    assert later.wait().success
    assert limited.wait(timeout=300).result == "TIMEOUT"
    assert time.monotonic() - began >= 5
    gate.open()
    assert roomy.wait().success
    assert hr.instance.uptime()["agents"] == agents
    hr.kill_manager()
    last = hr.sh("true")
    assert limited.id < roomy.id < later.id < last.id
    assert last.wait().success
    check_times_are_sane(hr)
    # The step did reach the manager.
    assert abs(last.info().t_submit - time.time() - seconds) < HOUR / 2


@either_way
def test_no_node_is_lost_for_silence(hr, step_clock, seconds):
    hr.start("--test-size=1", "--test-cores=1", config='[node]\nlost-after = "6s"')
    job = hr.sh(f"echo; {(gate := hr.gate()).wait}; sleep 2")  # two heartbeats after the step
    await_lines(job)
    step_clock(seconds)
    gate.open()
    assert job.wait().success


@either_way
def test_in_a_stream_of_short_jobs(hr, step_clock, seconds):
    hr.start("--test-size=1", "--test-cores=2")
    gate = hr.gate()
    scripts = (f"echo {n} >> ran; {gate.wait if n == 50 else ''}" for n in range(200))
    jobs = hr.instance.submit_many(
        headrace.Jobspec.from_command(["sh", "-c", script], time_limit="30m") for script in scripts
    )
    jobs[40].wait()
    step_clock(seconds)
    gate.open()
    assert all(info.success for info in hr.instance.wait(jobs, timeout=300))
    assert sorted(map(int, (hr.cwd / "ran").read_text().split())) == [*range(200)]
    check_times_are_sane(hr)


def test_a_step_back_does_not_stretch_a_delay(hr, step_clock):
    job = hr.sh("[ $HEADRACE_ATTEMPT = 2 ]", retries=1, retry_delay="2s")
    job.wait_event("requeue")
    step_clock(-HOUR)
    assert job.wait(timeout=300).success


def test_a_step_forward_does_not_cut_a_grace_short(hr, step_clock):
    hr.start("--test-size=2", "--test-cores=1")
    script = f"[ $FLUX_TASK_RANK = 0 ] || {(gate := hr.gate()).wait}"
    job = hr.instance.job(hr.submit("-N2", "-o", "exit-timeout=30m", "sh", "-c", script))
    job.wait_event("shell.task-exit", log="exec")
    step_clock(HOUR)
    hr.sh("true")  # any request makes the manager look at the clock
    assert "exception" not in event_names(job)
    gate.open()
    assert job.wait().success
