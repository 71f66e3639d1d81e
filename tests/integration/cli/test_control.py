"""Commands that change a job: `cancel`, `update`, and `job raise`, `urgency`, `memo` and `kill`."""

from support.harness import await_lines, event_names


def held(hr, **options):
    return hr.sh("true", urgency="hold", **options)


def running(hr):
    job = hr.sh("echo; exec sleep 999")
    await_lines(job)
    return job


def test_a_canceled_held_job_fails_whoever_waits_for_it(hr):
    run = hr.spawn("run", "--urgency=hold", "true")
    job = hr.instance.job(next(hr.instance.journal(follow=True)).id)
    hr("cancel", "-m", "wrong input", job.id)
    assert "wrong input" in run.communicate()[1]
    assert run.returncode != 0
    assert job.info().result == "CANCELED"
    hr("job", "status", job.id, status=run.returncode)
    hr("job", "attach", job.id, status=run.returncode)


def test_cancel_by_selection(hr):
    busy, waiting = running(hr), held(hr)
    assert "2 jobs" in hr("cancel", "--all", "--dry-run").stderr
    assert "0 jobs" in hr("cancel", "--user=54321").stderr
    assert "1 job" in hr("cancel", "--states=pending").stderr
    assert (busy.info().status, waiting.info().status) == ("RUN", "CANCELED")
    assert hr("cancel", "--all", "--quiet").stderr == ""
    assert busy.wait().result == "CANCELED"


def test_cancel_goes_on_past_a_bad_id(hr):
    job = held(hr)
    hr.refusal("cancel", "12345", job.id)
    assert job.info().result == "CANCELED"


def test_an_ended_job_cannot_be_changed(hr):
    job = hr.sh("true")
    job.wait()
    for command in (
        "cancel {}",
        "update {} duration=1h",
        "job raise {}",
        "job kill {}",
        "job urgency {} 3",
        "job memo {} a=1",
    ):
        assert "inactive" in hr.refusal(*command.format(job.id).split()), command
    assert event_names(job)[-1] == "clean"


def test_update(hr):
    job = held(hr, time_limit=60)
    assert hr.json("update", "-n", job.id, "duration=+1m") == {"attributes.system.duration": 120}
    assert job.info().duration == 60
    assert "final" in hr("update", "-v", "--wait", job.id, "duration=2h", "name=final").stderr
    hr("update", job.id, "duration=-30m")
    assert (job.info().duration, job.info().name) == (5400, "final")
    for flags, duration in (((), 5400), (("--base",), 60)):
        jobspec = hr.json("job", "info", *flags, job.id, "jobspec")
        assert jobspec["attributes"]["system"]["duration"] == duration
    assert "ntasks" in hr.refusal("update", job.id, "ntasks=2")
    assert "soon" in hr.refusal("update", job.id, "duration=soon")
    assert "running" in hr.refusal("update", running(hr).id, "name=late")


def test_only_an_exception_of_severity_0_ends_a_job(hr):
    job = running(hr)
    hr("job", "raise", "-s3", "-tslow", "-mjust so you know", job.id)
    assert job.info().state == "RUN"
    assert "8" in hr.refusal("job", "raise", "-s8", job.id)
    hr("job", "raise", "--type=diverged", job.id, "--", "residual", "too", "large")
    info = job.wait()
    assert (info.result, info.exception) == ("FAILED", ("diverged", 0, "residual too large"))
    told = hr("job", "attach", job.id, status=143).stderr
    assert "just so you know" in told and "residual too large" in told


def test_urgency_decides_who_goes_next(hr):
    hr.start("--test-size=1", "--test-cores=1")
    blocker = running(hr)
    jobs = {name: hr.sh(f"echo {name} >> order") for name in "abcd"}
    hr("job", "urgency", jobs["a"].id, "hold")
    hr("job", "urgency", jobs["b"].id, "1")
    assert "16" in hr("job", "urgency", "-v", jobs["d"].id, "expedite").stderr
    assert "32" in hr.refusal("job", "urgency", jobs["c"].id, "32")
    blocker.cancel()
    jobs["b"].wait()
    assert (hr.cwd / "order").read_text().split() == ["d", "c", "b"]


def test_memos_merge(hr):
    job = held(hr)
    hr("job", "memo", job.id, "stage=mesh", "step=12", "a.b=true", "gone=1")
    hr("job", "memo", job.id, "gone=null", "a.c=-", input="from stdin")
    assert job.info().memo == {"stage": "mesh", "step": 12, "a": {"b": True, "c": "from stdin"}}


def test_kill_takes_names_and_numbers_and_needs_a_running_job(hr):
    for name in ("9", "KILL", "SIGKILL"):
        hr("job", "kill", "-s", name, (job := running(hr)).id)
        assert job.wait().returncode == 137
    assert "NOSUCH" in hr.refusal("job", "kill", "-sNOSUCH", job.id)
    assert "not running" in hr.refusal("job", "kill", held(hr).id)
