"""The `flux` module's ways to wait for a job: by a call, or by a callback from the reactor."""

import errno
import signal

import pytest

from headrace.compat.flux.api import events, jobs, listing
from headrace.compat.flux.api.future import JobException
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.jobspec import JobspecV1


def sh(script, **options):
    return JobspecV1.from_command(["sh", "-c", script], **options)


@pytest.fixture
def handle(hr):
    with Flux() as made:
        yield made


def test_the_reactor_runs_until_no_callback_is_left(hr, handle):
    gate, codes, seen = hr.gate(), [], []

    def on_event(future):
        seen.append((event := future.get_event()) and event.name)
        if seen[-1] == "start":
            hr.kill_manager()
            gate.open()

    def on_submit(future, is_watched):
        jobs.result_async(handle, future.get_id()).then(lambda f: codes.append(f.get().returncode))
        if is_watched:
            events.event_watch_async(handle, future.get_id()).then(on_event)

    jobs.submit_async(handle, sh(f"{gate.wait}; exit 3")).then(on_submit, True)
    jobs.submit_async(handle, sh("true")).then(on_submit, is_watched=False)
    assert handle.reactor_run() == 0
    assert sorted(codes) == [0, 3]
    assert seen[0] == "submit" and seen[-2:] == ["clean", None] and seen.count("start") == 1


def test_each_waitable_result_is_taken_once(handle):
    good, bad, other = (jobs.submit(handle, sh(f"exit {n}"), waitable=True) for n in (0, 3, 0))
    assert jobs.wait_async(handle, bad).get_status() == (bad, False, b"exited with code 3")
    assert {jobs.wait(handle).jobid, jobs.wait_async(handle).get_status().jobid} == {good, other}
    held = jobs.submit(handle, sh("true"), urgency=0)
    for reply in jobs.wait_async(handle), jobs.wait_async(handle, held):
        with pytest.raises(ChildProcessError):
            reply.get()
    with pytest.raises(FileNotFoundError):
        jobs.result_async(handle, 12345).get()


def test_waiting_ends_at_a_timeout_a_cancel_or_an_exception(handle):
    held, seen = jobs.submit(handle, sh("true"), urgency=0), []
    with pytest.raises(TimeoutError):
        jobs.result_async(handle, held).wait_for(0)
    jobs.result_async(handle, held).then(lambda future: future.get(), timeout=0)
    with pytest.raises(TimeoutError):
        handle.reactor_run()

    def on_event(future):
        seen.append((event := future.get_event()) and event.name)
        future.cancel()

    events.event_watch_async(handle, held).then(on_event)
    assert handle.reactor_run() == 0 and seen == ["submit", None]
    jobs.cancel(handle, held)
    with pytest.raises(JobException, match="type=cancel"):
        events.event_wait(handle, held, "start")
    with pytest.raises(OSError, match="without the event") as caught:
        events.event_wait(handle, held, "start", raiseJobException=False)
    assert caught.value.errno == errno.ENODATA


def test_what_is_known_of_a_killed_job(hr, handle):
    job = jobs.submit(handle, sh("sleep infinity", name="endless"))
    events.event_wait(handle, job, "shell.start", "guest.exec.eventlog")
    described = listing.get_job(handle, job)
    assert (described["state"], described["job"]["name"], described["result"]) == (
        "RUN",
        "endless",
        "",
    )
    hr.instance.job(job).add_memo({"note": "n"})
    jobs.kill(handle, job, signal.SIGKILL)
    info = jobs.result(handle, job)
    assert (info.result, info.returncode, info.exception.occurred) == ("FAILED", 137, False)
    assert (info.user.note, str(info.annotations.absent.too)) == ("n", "")
    (entry,) = listing.job_list(handle, attrs=["name"], name="endless").get_jobs()
    assert entry == {"id": job, "name": "endless"} and listing.JobInfo(entry).status == "FAILED"
    assert listing.job_list_inactive(handle, name="other").get_jobs() == []
    assert events.job_kvs_lookup(handle, job, ["R"])["R"] == hr.instance.job(job).resource_set()
    assert listing.get_job(handle, 12345) is events.job_kvs_lookup(handle, 12345) is None


def test_a_batch_script_runs_once_with_its_files(handle):
    script = '#!/bin/sh\necho "$1"; cat "$FLUX_JOB_TMPDIR/in.put"\n'
    jobspec = JobspecV1.from_batch_command(script, "named", args=["hello"])
    jobspec.add_file("in.put", "data\n")
    assert jobs.job_output(handle, jobs.submit(handle, jobspec)).stdout == "hello\ndata\n"
