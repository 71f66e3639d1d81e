"""`job purge` and the `[history]` policy."""

import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from headrace import Jobspec, RefusedError, UnknownJobError


@pytest.fixture
def follow_log(hr):
    with ExitStack() as stack:

        def follow():
            command = ["tail", "-n+1", "-f", hr.state / "headrace.log"]
            tail = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(tail.kill)
            return tail

        yield follow


def ended(api, count, command=("true",), **options):
    return [api.submit(list(command), **options).wait().id for _ in range(count)]


def left(api):
    return [job.id for job in api.jobs(states=["inactive"], limit=None)]


def database_bytes(hr):
    return sum(path.stat().st_size for path in hr.state.glob("headrace.db*"))


def test_purge_only_counts_until_it_is_forced(hr):
    api = hr.start().api()
    ids = ended(api, 4)
    assert hr("job", "purge", "--num-limit=1").stdout.startswith("use --force to purge 3 of 4")
    assert hr("job", "purge", "--age-limit=1h").stdout.startswith("use --force to purge 0 of 4")
    assert (
        hr("job", "purge", "-f", "--num-limit=2").stdout == "purged 2 inactive jobs, 2 remaining\n"
    )
    assert left(api) == [ids[3], ids[2]]
    hr("job", "purge", "-f", ids[3])
    assert left(api) == [ids[2]]
    hr("job", "purge", "-f", "--age-limit=0")
    assert (left(api), api.stats().purged, api.usage()[0].jobs) == ([], 4, 4)
    assert "no such job" in hr("job", "eventlog", ids[0], status=1).stderr
    hr("job", "purge", status=2)


def test_an_active_job_stops_a_purge_by_ids_before_it_begins(hr):
    api = hr.start().api()
    (done,), held = ended(api, 1), api.submit(["true"], urgency="hold")
    with pytest.raises(RefusedError, match="the job is active, so nothing was purged"):
        api.purge(done, held)
    assert left(api) == [done]


def test_a_cursor_older_than_a_purge_is_an_error(hr):
    api = hr.start().api()
    first, second = ended(api, 2)
    last_of_first = max(entry.seq for entry in api.journal() if entry.id == first)
    api.purge(first)
    hr.kill_manager()
    refusal = hr("journal", f"--after={last_of_first - 1}", status=1)
    assert f"have been purged; the journal is whole after {last_of_first}" in refusal.stderr
    assert list(api.journal(last_of_first)) == list(api.journal())
    assert {entry.id for entry in api.journal()} == {second}


def test_a_dependency_on_a_purged_job_is_refused_by_name(hr):
    api = hr.start().api()
    (job,) = ended(api, 1)
    api.purge(job)
    refusal = hr("submit", f"--dependency=afterok:{job}", "true", status=1)
    assert f"{job}: no such job; it may have been purged" in refusal.stderr


def test_a_symbol_remembers_its_latest_round_through_a_purge(hr):
    api = hr.start().api()
    (producer,) = ended(api, 1, ["false"], makes="data")
    api.purge(num_limit=0)
    consumer = api.submit(["true"], needs="data")
    assert consumer.wait().root_cause == producer
    assert f"{producer} (false) exited with code 1" in consumer.why()


def test_nothing_of_a_job_is_left_but_its_totals(hr):
    api = hr.start("--test-size=2").api()
    api.submit(["echo", "text"], nodes=2, dag="study", makes="a", waitable=True)
    api.submit(["false"], dag="study", updates="a", env={"OTHER": "1"})
    api.dag("study").wait()
    api.rerun_failed()
    api.drain()
    ended(api, 3, updates="chain")
    api.purge(age_limit=0)
    hr("shutdown")
    with closing(sqlite3.connect(hr.state / "headrace.db")) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = {t: database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for (t,) in tables}
    kept = {"meta", "sqlite_sequence", "nodes", "places", "receipts", "counts", "usage"}
    assert {t: n for t, n in rows.items() if n and t not in kept} == {"symbols": 1, "outcomes": 1}


def test_a_large_purge_gives_the_space_back_and_loses_no_node(hr):
    api = hr.start(config='[node]\nlost-after = "3s"').api()
    gate = hr.gate()
    ended(api, 1, ["head", "-c", "40000000", "/dev/zero"])
    running = api.submit(["sh", "-c", gate.wait])
    api.submit_many([Jobspec.from_command(["true"])] * 30_000, urgency="hold")
    api.cancel_all(states=["pending"])
    before, agents = database_bytes(hr), api.uptime()["agents"]
    assert api.purge(num_limit=0) == 30_001
    assert database_bytes(hr) < before / 50
    assert api.uptime()["agents"] == agents
    gate.open()
    assert running.wait().success


@pytest.mark.parametrize(("policy", "kept"), [("max-jobs = 2", 2), ('max-age = "0s"', 0)])
def test_the_policy_purges_by_itself(hr, follow_log, policy, kept):
    api = hr.start(config=f"[history]\n{policy}").api()
    log = follow_log()
    ids = ended(api, 4)
    purged = 0
    while purged < 4 - kept:  # the manager's log is where the policy says what it did
        purged += int(log.stdout.readline().partition("history: purged ")[2].split()[0])
    assert left(api) == ids[::-1][:kept]
    with pytest.raises(UnknownJobError):
        api.job(ids[0]).info()


def test_a_malformed_policy_is_refused(hr):
    (hr.cwd / "bad.toml").write_text('[history]\nmax-age = "a week"\n')
    refusal = hr("start", "--config-path=bad.toml", "true", status=1)
    assert "history: 'a week' is not a duration" in refusal.stderr
