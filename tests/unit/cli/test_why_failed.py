import shlex

import pytest

import headrace


def fail(hr, message, code=1, **options):
    return hr.sh(f"echo {shlex.quote(message)} >&2; exit {code}", **options)


def counted(causes):
    return [(len(cause.jobs), cause.summary) for cause in causes]


def test_many_failures_are_a_few_causes(simulated):
    hr = simulated.start("--test-cores=4")
    missing = [fail(hr, f"OSError: no file /data/{n}/in.h5") for n in range(5)]
    for n in range(4):
        fail(hr, f"ValueError: step {n * 1000} diverged")
    for n in range(3):
        hr.sh(f"echo at step {'x' * n} >&2; sleep 999", time_limit=30)
    for word in ("reading", "writing"):
        hr.sh(f"echo {word} >&2; kill -SEGV $$")
    fail(hr, "ValueError: step 1 diverged", code=3)
    hr.sh("echo error: harmless >&2")
    hr.sh("true", urgency="hold").cancel()
    hr.instance.drain()
    causes = hr.instance.failures()
    assert counted(causes) == [
        (5, "exited with code 1: OSError: no file <path>"),
        (4, "exited with code 1: ValueError: step <n> diverged"),
        (3, "ran out of time"),
        (2, "exited with code 139 (Segmentation fault)"),
        (1, "exited with code 3: ValueError: step 1 diverged"),
    ]
    assert [cause.kind for cause in causes] == ["exit", "exit", "timeout", "signal", "exit"]
    assert [cause.node for cause in causes] == [None] * 5  # there is no other

    text = hr("why", "--failed").stdout
    assert text.startswith("15 jobs failed, with 5 causes\n")
    assert "OSError: no file /data/0/in.h5\n" in text and "headrace rerun -t 1m " in text
    assert f"headrace rerun $(headrace why --failed --cause={missing[0].id})" in text
    ids = hr("why", "--failed", "--cause=1").stdout.split()
    assert ids == [str(job.id) for job in missing]
    first = hr.json("why", "--failed", "--json")["causes"][0]
    assert (first["count"], first["jobs"], first["example"]["jobid"]) == (5, ids, ids[0])


def test_knock_on_failures_count_under_their_root_and_reruns_replace_them(simulated):
    hr = simulated.start("--test-cores=2")
    outside = hr.sh("test -e fixed || { echo no mesh >&2; exit 1; }", cwd=hr.cwd)
    second = hr.sh("true", dag="study", dependencies=f"afterok:{outside.id}")
    hr.sh("true", dag="study", dependencies=f"afterok:{second.id}")
    fail(hr, "unrelated")
    hr.instance.drain()
    (cause,) = hr.instance.failures(dag="study")
    assert (cause.jobs, cause.took_down, cause.message) == ((outside.id,), 2, "no mesh")
    assert "took down 2 other jobs" in hr("why", "--failed", "--dag=study").stdout

    rerun = hr.instance.rerun(outside)[outside.id]
    hr.instance.drain()
    assert [(c.jobs, c.took_down) for c in hr.instance.failures(dag="study")] == [((rerun.id,), 2)]
    (hr.cwd / "fixed").touch()
    hr.instance.rerun(rerun)
    hr.instance.drain()
    assert hr("why", "--failed", "--dag=study").stdout.startswith("no job has failed")
    assert counted(hr.instance.failures()) == [(1, "exited with code 1: unrelated")]


def test_a_cancel_is_a_cause_only_if_it_took_others_down_and_a_purge_hides_none(simulated):
    hr = simulated.start("--test-cores=2")
    held = hr.sh("true", urgency="hold")
    after = hr.sh("true", dependencies=f"afterok:{held.id}")
    held.cancel()
    hr.instance.drain()
    assert [(c.kind, c.jobs, c.took_down) for c in hr.instance.failures()] == [
        ("cancel", (held.id,), 1)
    ]
    hr.instance.purge(held)
    assert [(c.kind, c.jobs) for c in hr.instance.failures()] == [("dependency", (after.id,))]


def test_a_node_that_has_all_the_failures_of_a_cause_is_named(simulated):
    hr = simulated.start("--test-size=2", "--test-cores=2")
    for n in range(4):
        fail(hr, "CUDA error", requires="rank:1")
        fail(hr, "bad input", code=2, requires=f"rank:{n % 2}")
    hr.instance.drain()
    host = hr.instance.nodes()[1].host
    assert {c.message: c.node for c in hr.instance.failures()} == {
        "CUDA error": host,
        "bad input": None,
    }
    assert f"all ran on {host}\n" in hr("why", "--failed").stdout


def test_a_node_is_not_blamed_if_such_jobs_ran_nowhere_else(simulated):
    hr = simulated.start("--test-size=2", "--test-cores=2")
    hr.sh("true", name="other", requires="rank:0")
    waiting = hr.sh("true", urgency="hold")
    hr.instance.wait([fail(hr, "typo", requires="rank:1") for _ in range(4)])
    assert [cause.node for cause in hr.instance.failures()] == [None]
    waiting.cancel()


def test_the_advice_for_a_cause_holds_after_an_earlier_one_is_rerun(simulated):
    hr = simulated.start("--test-cores=4")
    groups = [[fail(hr, "x", code) for _ in range(7 - code)] for code in (1, 2, 3)]
    hr.instance.drain()
    causes = hr.json("why", "--failed", "--json")["causes"]
    hr("queue", "stop")
    for cause, jobs in zip(causes, groups, strict=True):
        listing = cause["advice"].partition("$(headrace ")[2].partition(")")[0].split()
        ids = hr(*listing).stdout.split()
        assert ids == [str(job.id) for job in jobs]
        hr("rerun", *ids)
        assert "it may have been rerun" in hr(*listing, status=1).stderr


def test_only_the_last_attempt_counts_and_stdout_only_for_an_error(simulated):
    hr = simulated.start("--test-cores=1")
    hr.sh("echo error in attempt $HEADRACE_ATTEMPT; exit 1", retries=1)
    for word in ("red", "green"):
        hr.sh(f"echo {word}; exit 2")
    hr.instance.drain()
    assert [(len(c.jobs), c.message) for c in hr.instance.failures()] == [
        (2, None),
        (1, "error in attempt 2"),
    ]


def test_the_advice_is_for_more_than_any_of_the_jobs_had(simulated):
    hr = simulated.start("--test-cores=4")
    for size in (10, 20):
        hr.sh("sleep 999", time_limit=size)
        hr.sh("kill -KILL $$", mem=f"{size}M")
    hr.instance.drain()
    for cause in hr.json("why", "--failed", "--json")["causes"]:
        hr(*cause["advice"].split("`")[1].split()[1:])
    reruns = hr.instance.jobs(states=["active", "inactive"], details=True)
    asked = sorted((job.duration, job.mem or 0) for job in reruns if job.rerun_of)
    assert asked == [(0, 40 * 2**20)] * 2 + [(40, 0)] * 2


def test_since_leaves_out_earlier_failures(simulated):
    hr = simulated.start("--test-cores=1")
    ended = fail(hr, "old").wait().t_inactive
    hr.sh("sleep 60; echo new >&2; exit 1").wait()
    assert [cause.message for cause in hr.instance.failures(since=ended + 1)] == ["new"]


def test_what_a_job_printed_cannot_steer_the_terminal(simulated):
    hr = simulated.start("--test-cores=1")
    fail(hr, "error \x1b]0;title\x07", name="a\x1bb").wait()
    assert "\x1b" not in hr("why", "--failed").stdout


def test_why_gives_a_copys_index_and_command(simulated):
    hr = simulated.start("--test-cores=1")
    job = hr.submit("--cc=7", "--urgency=hold", "sh", "-c", "echo {cc}")
    assert hr("why", job).stdout.endswith("; it is copy 7 of `sh -c 'echo 7'`\n")
    facts = hr.json("why", "--json", job)
    assert (facts["command"], facts["cc"]) == (["sh", "-c", "echo 7"], 7)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either the ids of jobs, or --failed"),
        (["--failed", "f2"], "either the ids of jobs, or --failed"),
        (["--dag=x", "f2"], "go with --failed"),
        (["--failed", "--dag=none"], "none"),
        (["--failed", "--cause=1"], "0 causes"),
    ],
)
def test_refusals(simulated, words, message):
    done = simulated.start()("why", *words, status=None)
    assert done.returncode and not done.stdout and message in done.stderr


def test_the_class_is_public(simulated):
    hr = simulated.start()
    fail(hr, "x").wait()
    assert isinstance(hr.instance.failures()[0], headrace.FailureCause)
