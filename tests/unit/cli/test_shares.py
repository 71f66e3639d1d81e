"""What a user sees of shares and limits, and `job urgency` for many jobs."""

import json
import os

from headrace.system.users import username

ME = username(os.getuid())
BANKS = f"""
[banks.science]
shares = 60
[banks.physics]
parent = "science"
users = {{ "{ME}" = 2, nobody-here = 1 }}
"""


def test_shares_shows_the_tree(simulated):
    hr = simulated.start("--test-cores=1", config=BANKS)
    hr.sh("sleep 10").wait()
    rows = [line.split() for line in hr("shares").stdout.splitlines()]
    assert rows[:3] == [
        ["BANK", "USER", "SHARES", "USAGE", "FACTOR"],
        ["science", "-", "60", "10.0", "-"],
        ["physics", "-", "1", "10.0", "-"],
    ]
    assert sorted(rows[3:]) == sorted(
        [
            ["physics", ME, "2", "10.0", "0.500000"],
            ["physics", "nobody-here", "1", "0.0", "1.000000"],
        ]
    )
    assert json.loads(hr("shares", "--json").stdout)["shares"][1]["parent"] == "science"
    assert {share.user: share.factor for share in hr.api().shares()}[ME] == 0.5
    refused = hr("submit", "--bank=art", "true", status=1)
    assert "there is no bank 'art'; leave --bank out, or give one of physics" in refused.stderr


def test_shares_says_when_fair_share_is_off(simulated):
    hr = simulated.start("--test-cores=1")
    assert "a [fair-share] table" in hr("shares").stderr
    assert hr.api().shares() == []


def test_why_names_a_limit(simulated):
    hr = simulated.start(
        "--test-cores=2", config="[fair-share]\n[policy.limits.per-user]\nncores=2"
    )
    hr.sh("sleep 5", bank="a").wait()
    hr.sh("sleep 999", bank="a", ntasks=2).wait_event("start")
    waiting = hr.sh("true", bank="a")
    assert f"may have 2 cores at once, and {ME} has 2" in hr("why", waiting.id).stdout
    assert hr("jobs", "-no", "{sched.reason}", waiting.id).stdout == "user-limit\n"


def test_a_rerun_is_refused_past_the_limit_on_active_jobs(simulated):
    hr = simulated.start("--test-cores=1", config="policy.limits.per-user.active-jobs = 1")
    (failed := hr.sh("false")).wait()
    hr.sh("sleep 999")
    assert "may have 1 active job" in hr("rerun", failed.id, status=1).stderr


def test_urgency_is_set_for_the_pending_jobs_that_match(simulated):
    hr = simulated.start("--test-cores=1")
    hr.sh("sleep 999", name="a").wait_event("start")
    jobs = [hr.sh("true", name="a"), hr.sh("true", name="a", dag="d"), hr.sh("true", dag="d")]

    def urgencies():
        return [job.info().urgency for job in jobs]

    assert "2 jobs" in hr("job", "urgency", "--name=a", "hold").stderr
    assert urgencies() == [0, 0, 16]
    hr("job", "urgency", "20", "--dag=d", "--name=a")
    assert urgencies() == [0, 20, 16]
    assert "0 jobs" in hr("job", "urgency", "--user=54321", "3").stderr
    hr("job", "urgency", "--user=all", "default")
    assert urgencies() == [16, 16, 16]
    assert hr.api().set_urgencies(5, dag="d") == 2
    for words in (["hold"], [jobs[0].id, "hold", "--name=a"]):
        assert "either a job's id or" in hr.refusal("job", "urgency", *words, status=2)
