"""Parts that are each within a limit, and together far past it."""

from headrace import JobID, Jobspec

from support.capped import CAPS

HUNDRED = [":::", *range(100)]


def held_jobs(capped, count, *flags):
    return capped("submit", "--urgency=0", f"--cc=1-{count}", *flags, "true").stdout.split()


def test_a_bulksubmit_may_make_ten_million_jobs(capped):
    inside = "bulksubmit", "--dry-run", "--cc=1-100000", "true", *HUNDRED
    assert capped.hr.spawn(*inside, prefix=CAPS).stdout.readline() == "bulksubmit: submit true\n"
    for past in (
        ("true", *HUNDRED * 10),
        ("--cc=1-10000000", "true", *HUNDRED),
        ("--cc=1-10000000", "--job-name={}", "true", *HUNDRED),
    ):
        assert "10,000,000 jobs" in capped.refusal("bulksubmit", *past)


def test_hostlists_on_standard_input_count_together(capped):
    assert capped("hostlist", "-c", input="a[1-500000]\nb[1-500000]\n").stdout == "1000000\n"
    assert "1,000,000 hosts" in capped.refusal("hostlist", "-c", input="n[1-1000000]\n" * 1000)


def test_exit_codes_are_not_expanded_by_the_million(capped):
    submit = "submit", "--dry-run", "--retries=1"
    capped(*submit, "--retry-on=1-255", "true")
    codes = ",".join(["1-9999999"] * 1000)
    assert "256 ids" in capped.refusal(*submit, f"--retry-on={codes}", "true")


def test_a_drain_may_name_a_million_ranks(capped):
    capped.start()
    assert "there is no node 1-999999" in capped.refusal("resource", "drain", "0-999999")
    assert "1,000,000 ids" in capped.refusal("resource", "drain", "0-9999999")


def test_a_job_is_watched_once_however_often_it_is_named(capped):
    job = capped.start().hr.sh("true")
    job.wait()
    watch = {"log": "main", "event": "clean", "output": False, "wait": False}
    raw = capped.raw()
    assert len(raw.ask("Watch", ids=[job.id] * 5000, **watch)["settled"]) == 1
    assert "5000" in raw.ask("Watch", ids=[job.id] * 3_000_000, **watch)["error"]


def test_repeated_watches_of_ended_jobs_leave_nothing_behind(capped):
    ids = [int(JobID(text)) for text in held_jobs(capped.start(), 1500)]
    capped("cancel", "--all")
    watch, raw = {"log": "main", "event": "clean", "output": False, "wait": False}, capped.raw()
    for _ in range(3):
        assert len(raw.ask("Watch", ids=ids, **watch)["settled"]) == 1500
    assert raw.ask("Watch", ids=[], **watch)["settled"] == []


def test_a_note_times_the_jobs_that_it_cancels_has_a_limit(capped):
    held_jobs(capped.start(), 2048, "--dag=d")
    long = "-m", "x" * 32_769
    assert "2,048 jobs, so it may have 32,768 characters" in capped.refusal(
        "cancel", "--all", *long
    )
    refusal = capped.raw().ask("CancelDag", dag=1, note=long[1])["error"]
    assert "32,768 characters" in refusal
    assert capped.hr.instance.dag("d").status().t_closed is None
    capped("cancel", "--all", "-m", "x" * 1024)


def test_a_time_may_have_500_characters(capped):
    capped("submit", "--dry-run", "--begin-time=+" + "1".zfill(499), "true")
    assert "500 characters" in capped.refusal("submit", "--begin-time=" + "5 pm " * 20_000, "true")


def stored_megabytes(capped):
    capped("backup", copy := capped.hr.state.with_name("copy"))
    return (copy / "headrace.db").stat().st_size / 1e6


def test_copies_of_a_large_environment_are_sent_and_stored_as_differences(capped):
    capped.start()
    large = {f"V{number}": "x" * 100_000 for number in range(10)}
    capped.hr.env.update(large)
    script = 'echo "$X" "${#V9}"'
    ids = capped("submit", "--urgency=0", "--cc=1-100", "--env=X={cc}", "sh", "-c", script).stdout
    capped("bulksubmit", "--urgency=0", "--env=X={}", "true", *HUNDRED)
    instance = capped.hr.instance
    specs = (Jobspec.from_command(["true"], env=large | {"X": str(n)}) for n in range(100))
    assert len(instance.submit_many(specs, urgency=0)) == 100
    for number in range(20):
        instance.submit(["true"], env=large | {"Y": str(number)}, urgency=0)
    assert stored_megabytes(capped) < 8
    capped("job", "urgency", last := ids.split()[-1], "default")
    assert capped("job", "attach", last).stdout == "100 100000\n"


def test_large_jobspecs_go_in_smaller_requests(capped, tmp_path):
    (tmp_path / "data").write_text("x" * 700_000)
    flags = f"--add-file={tmp_path / 'data'}", "--job-name=n{cc}"
    assert len(held_jobs(capped.start(), 100, *flags)) == 100
