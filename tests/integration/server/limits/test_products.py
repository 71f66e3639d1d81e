"""Parts that are each within a limit, and together far past it."""

from support.capped import CAPS

HUNDRED = [":::", *range(100)]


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
    assert len(capped.raw().ask("Watch", ids=[job.id] * 3_000_000, **watch)["settled"]) == 1


def test_a_time_may_have_500_characters(capped):
    capped("submit", "--dry-run", "--begin-time=+" + "1".zfill(499), "true")
    assert "500 characters" in capped.refusal("submit", "--begin-time=" + "5 pm " * 20_000, "true")
