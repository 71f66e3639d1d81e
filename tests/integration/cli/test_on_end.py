import json

import pytest

NOTE = (
    '--on-end=echo "$HEADRACE_END_ID|$HEADRACE_END_NAME|$HEADRACE_END_RESULT|$HEADRACE_END_CODE|'
    '$HEADRACE_END_FAILED/$HEADRACE_END_JOBS|$HEADRACE_END_WHY" >> notes; cat > report'
)


def note(hr):
    """The fields of the one line that the command wrote."""
    hr.instance.drain()
    (line,) = (hr.cwd / "notes").read_text().splitlines()
    return line.split("|")


@pytest.mark.parametrize(
    ("words", "result", "why"),
    [
        (["true"], "COMPLETED", "completed"),
        (["--retries=1", "sh", "-c", "echo '$(oh no)' >&2; exit 3"], "FAILED", "$(oh no)"),
        (["-t0.1s", "sleep", "inf"], "TIMEOUT", "time limit"),
        (["--cwd=/no/such/place", "true"], "FAILED", "/no/such/place"),
    ],
)
def test_the_command_learns_how_the_job_ended(hr, words, result, why):
    job = hr.submit(NOTE, "--job-name=a b", *words)
    fields = note(hr)
    assert fields[:3] == [job, "a b", result]
    assert why in fields[5]
    assert (hr.cwd / "report").read_text() == fields[5] + "\n"


def test_it_outlasts_the_manager_and_follows_a_job_that_never_ran(hr):
    cause = hr.submit("--urgency=hold", "true")
    job = hr.submit(NOTE, "--dag=study", f"--dependency=afterok:{cause}", "true")
    hr.kill_manager()
    hr("cancel", cause)
    fields = note(hr)
    assert (fields[0], fields[2]) == (job, "FAILED") and "never ran" in fields[5]


def test_a_held_job_that_is_canceled(hr):
    hr("cancel", hr.submit(NOTE, "--urgency=hold", "true"))
    assert note(hr)[2] == "CANCELED"


@pytest.mark.parametrize(
    "words",
    [
        ("submit", NOTE, "--cc=0-2", "sh", "-c", "exit {cc}"),
        ("bulksubmit", NOTE, "sh", "-c", "exit {}", ":::", "0", "1", "2"),
        ("batch", NOTE, "--cc=0-2", "--wrap", "exit $FLUX_JOB_CC"),
    ],
)
def test_many_jobs_get_one_notice_that_leads_with_the_first_failure(hr, words):
    ids = hr(*words).stdout.split()
    fields = note(hr)
    assert (len(ids), fields[0], *fields[2:5]) == (3, ids[1], "FAILED", "1", "2/3")
    summary, *failures = (hr.cwd / "report").read_text().splitlines()
    assert (summary, len(failures)) == ("1 of 3 jobs completed", 2)


def test_cancel_all_is_reported(hr):
    hr.submit(NOTE, "--cc=1-2", "--urgency=hold", "true")
    assert "canceled 2 jobs" in hr("cancel", "--all").stderr
    assert note(hr)[2:5:2] == ["CANCELED", "2/2"]


def test_cancel_all_takes_a_notice_whose_jobs_have_ended(hr):
    hr("queue", "stop")
    hr("cancel", hr.submit(NOTE, "true"))
    hr.instance.last()[0].wait_event("priority")
    assert "canceled 1 job" in hr("cancel", "--all").stderr
    hr.instance.drain()
    assert not (hr.cwd / "notes").exists()


def test_run_keeps_the_jobs_own_status(hr):
    hr("run", NOTE, "sh", "-c", "exit 4", status=4)
    assert note(hr)[2:4] == ["FAILED", "4"]


def test_a_failing_command_is_a_failed_job_of_its_own(hr):
    hr.submit("--on-end=echo no mailer >&2; exit 5", "true")
    hr.instance.drain()
    (follow_up,) = hr.instance.jobs(results=["failed"])
    assert (follow_up.name, follow_up.returncode) == ("on-end", 5)
    assert "no mailer" in hr("why", follow_up.id.dec).stdout


def test_an_empty_command_is_refused(hr):
    assert "empty" in hr.refusal("submit", "--on-end=", "true", status=2)


def test_a_job_that_is_purged_first_is_still_reported(hr):
    hr("queue", "stop")
    job = hr.submit(NOTE, "true")
    hr("cancel", job)
    hr.instance.job(job).wait()
    hr("job", "purge", "--force", job)
    hr("queue", "start")
    assert note(hr)[:3] == [job, "", "UNKNOWN"]


def test_alloc_gets_a_notice(hr):
    assert hr("alloc", "-n1", "-l", NOTE, "sh", "-c", "echo a; exit 4", status=4).stdout == "0: a\n"
    assert note(hr)[2:4] == ["FAILED", "4"]


def test_the_jobs_of_a_file_get_one_notice(hr):
    jobspec = hr.json("submit", "--dry-run", "true")
    (task,) = jobspec["tasks"]
    tasks = [task | {"name": name, "command": [name]} for name in ("true", "false")]
    ids = hr("job", "submit", NOTE, input=json.dumps(jobspec | {"version": 2, "tasks": tasks}))
    assert note(hr)[:5] == [ids.stdout.split()[1], "false", "FAILED", "1", "1/2"]


def test_a_notice_counts_the_failures_that_it_does_not_explain(hr):
    hr("submit", NOTE, "--cc=1-23", "false")
    assert note(hr)[4] == "23/23"
    _, *explained, last = (hr.cwd / "report").read_text().splitlines()
    assert (len(explained), last) == (20, "and 3 more did not complete")
