"""`--or`, from the flags to the tasks."""

SHOW = "printenv", "HEADRACE_ALTERNATIVE"


def test_the_tasks_the_listing_and_the_simulator_follow_the_request_that_ran(hr):
    hr.start("--test-size=2", "--test-cores=2")
    others = "--or=--requires=ssd -t2h", "--or=-N2 -n3 -t3h"
    assert hr("run", "-N3", "--tasks-per-node=2", "-t1h", *others, *SHOW).stdout == "2\n" * 3
    assert hr("jobs", "-ano", "{alternative} {ntasks} {duration:.0f}").stdout == "2 3 10800\n"
    assert "as alternative 2" in hr("why", hr("job", "last").stdout.strip()).stdout
    assert hr.json("simulate", "--history", "--check", "--json")["jobs"] == 1
    inner = hr("alloc", "-N3", "--or=-N2", "headrace", "resource", "info")
    assert inner.stdout.startswith("2 Nodes")


def test_an_update_shows_in_the_jobspec(hr):
    job = hr.sh("sleep 999", ntasks=9999, alternatives=[{"ntasks": 1, "time_limit": "1h"}])
    job.wait_event("start")
    hr("update", job.id, "duration=+1h")
    system = hr.json("job", "info", job.id, "jobspec")["attributes"]["system"]
    assert (system["duration"], system["alternatives"][0]["duration"]) == (0, 7200)
    assert (job.info().alternative, job.info().duration) == (1, 7200)


def test_bad_flags_get_one_line(hr):
    for flags, words in (
        ("--output=x", "--output=x cannot differ"),
        ("-g", "expected one argument"),
        ("--requires='a", "No closing quotation"),
        ("-g1.5", "alternative 1: --gpus-per-task must be"),
    ):
        done = hr("submit", "--dry-run", f"--or={flags}", "true", status=None)
        assert done.returncode and words in done.stderr and done.stderr.count("\n") == 1


def test_a_mistyped_level_and_a_missing_equals_sign_are_refused(simulated):
    hr = simulated.start("--test-cores=2")
    assert "alternative 1: " in (refusal := hr.refusal("submit", "--or=--same=rak", "true"))
    assert "no 'rak' that holds nodes" in refusal
    assert "no 'rak' that" in hr.refusal("submit", "--same=rak", "--or=--same=provider", "true")
    assert "--or='-n2" in hr("submit", "--or", "-n2", "true", status=None).stderr
