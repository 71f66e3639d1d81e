"""Filters, caps, statistics, `pgrep`, `pkill`, `watch` and `usage` on a real instance."""

import csv
import io
import json
import os
import pty
import sqlite3
from contextlib import closing

import psutil
import pytest

from headrace import FormatError, Jobspec


@pytest.fixture
def api(hr):
    """Three ended jobs, one that runs on node0 and two that are held."""
    api = hr.start("--test-size=2", "--test-cores=1").api()
    api.submit(["sleep", "inf"], name="server").wait_event("start")
    api.submit(["echo", "one"], name="sim-1", dag="study", queue="short").wait()
    api.submit(["sh", "-c", "echo two; exit 3"], name="sim-2", dag="study").wait()
    api.submit(["true"], name="=1+1").wait()
    api.submit(["true"], name="sim-3", urgency="hold")
    api.submit(["true"], name="post", urgency="hold")
    return api


def names(hr, *flags):
    return " ".join(hr("jobs", "-n", "-o", "{name}", *flags).stdout.split())


def test_filters_and_caps(hr, api):
    expected = {
        (): "sim-3 post server",
        ("-a", "--name-glob=sim-*"): "sim-3 sim-2 sim-1",
        ("-a", "--name-glob=*[!0-9]"): "post server",
        ("-a", "--dag=study"): "sim-2 sim-1",
        ("-a", "-q", "short,long"): "sim-1",
        ("-a", "-i", "node1"): "=1+1 sim-2 sim-1",
        ("-a", "-i", "0"): "server",
        ("-a", "-u", "4242"): "",
        ("-a", "--max-pending=1", "--max-running=0", "--max-inactive=2"): "sim-3 =1+1 sim-2",
        ("-a", "--max-pending=1", "--count=3"): "sim-3 server =1+1",
    }
    assert {flags: names(hr, *flags) for flags in expected} == expected


def test_the_api_takes_constraints_ids_and_chosen_attributes(api):
    constraint = {"and": [{"states": ["inactive"]}, {"not": [{"results": ["completed"]}]}]}
    (failed,) = api.jobs(constraint=constraint)
    assert failed.name == "sim-2"
    assert list(api.select(["name", "queue", "result"], ids=[failed.id.words])) == [
        {"id": failed.id, "name": "sim-2", "result": "FAILED"}
    ]
    with pytest.raises(FormatError, match="no attribute 'colour'"):
        api.select(["colour"])
    with pytest.raises(TypeError, match="'nmae' is not a filter"):
        api.jobs(nmae="x")


def test_json_has_chosen_attributes_and_always_an_id_as_text(hr, api):
    (job,) = hr.json("jobs", "--name=post", "--attrs=urgency")["jobs"]
    assert job.keys() == {"id", "jobid", "urgency"}
    assert hr("job", "id", job["jobid"]).stdout == f"{job['id']}\n"


def test_statistics(hr, api):
    line = "1 running, 2 completed, 1 failed, 2 pending, 0 inactive purged\n"
    assert hr("jobs", "--stats-only").stdout == line
    assert hr("jobs", "--stats").stdout.startswith(line)
    assert hr("jobs", "--stats-only", "-q", "short", status=1).stdout.startswith("0 running, 1 c")
    stats = hr.json("job", "stats")
    assert (stats["job_states"]["total"], stats["successful"], stats["failed"]) == (6, 2, 1)
    assert [(queue["name"], queue["successful"]) for queue in stats["queues"]] == [("short", 1)]
    assert (api.stats().cores_used, api.stats().cores) == (1, 2)


def test_pgrep_and_pkill(hr, api):
    ids = {job.name: job.id.f58 for job in api.jobs(states=["active", "inactive"])}
    assert hr("pgrep", "^sim").stdout.split() == [ids["sim-3"]]
    found = hr("pgrep", "-a", f"{ids['sim-2']}..{ids['post']}", "sim").stdout
    assert found.split() == [ids["sim-3"], ids["sim-2"]]
    assert hr("pgrep", "absent", status=1).stdout == ""
    assert "not a regular expression" in hr("pgrep", "(", status=1).stderr
    assert "canceled 2 jobs" in hr("pkill", "--wait", "^s").stderr
    assert names(hr) == "post"
    hr("pkill", "^s", status=1)


def test_watch_shows_past_and_coming_output_and_the_worst_exit_code(hr, api):
    gate = hr.gate()
    api.submit(["sh", "-c", f"echo early; {gate.wait}; echo late"], dag="study")
    watcher = hr.spawn("watch", "--all", "--dag=study")
    assert sorted(watcher.stdout.readline() for _ in range(3)) == ["early\n", "one\n", "two\n"]
    gate.open()
    assert watcher.stdout.read() == "late\n"
    assert watcher.wait() == 3


def test_usage_in_three_forms_where_text_is_never_a_formula(hr, api):
    by_name = {row["name"]: row for row in hr.json("usage", "--by=name", "--json")["usage"]}
    assert by_name.keys() == {"server", "sim-1", "sim-2", "=1+1"}
    assert by_name["server"]["core_seconds"] > 0
    cells = [row[0] for row in csv.reader(io.StringIO(hr("usage", "--by=name", "--csv").stdout))]
    assert sorted(cells) == ["'=1+1", "name", "server", "sim-1", "sim-2"]
    assert ["study", "2"] in [
        line.split()[:2] for line in hr("usage", "--by=dag").stdout.splitlines()
    ]


def test_a_named_format_of_the_users_own(hr, api):
    (hr.root / "config/headrace").mkdir(parents=True)
    (hr.root / "config/headrace/jobs.toml").write_text('[formats.mine]\nformat = "<{name}>"\n')
    env = {"XDG_CONFIG_HOME": str(hr.root / "config"), "FLUX_JOBS_FORMAT_DEFAULT": "mine"}
    assert hr("jobs", "-n", "-f", "run", env=env).stdout == "<server>\n"


def test_a_terminal_gets_colour_but_no_control_character_of_a_job(hr):
    api = hr.start().api()
    job = api.submit(["true"], name="a\x1b[2Jb\x9b", urgency="hold")
    job.cancel("note\x07\x1b]0;title")
    for command, coloured in [
        (("jobs", "-a", "-o", "{name} {exception.note}"), True),
        (("job", "eventlog", job.id), True),
        (("why", job.id), False),
        (("usage", "--by=name"), False),
    ]:
        reader, writer = pty.openpty()
        assert hr.spawn(*command, stdout=writer).wait() == 0
        text = os.read(reader, 65536).decode()
        os.close(reader), os.close(writer)
        assert not any(raw in text for raw in ("\x1b[2J", "\x9b", "\x07", "\x1b]")), command
        assert ("\x1b[0m" in text) == coloured


def test_the_default_cap_says_that_it_cut_the_list(hr):
    hr("submit", "--cc=1-1000", "--urgency=hold", "true")
    assert hr("jobs").stderr == ""
    hr("submit", "--urgency=hold", "true")
    cut = hr("jobs", "-n")
    assert len(cut.stdout.splitlines()) == 1000
    assert "the list was cut at 1000 jobs" in cut.stderr
    assert len(hr("jobs", "-n", "-c0").stdout.splitlines()) == 1001


def test_a_reader_that_stalls_holds_up_nothing_and_pins_nothing(hr):
    api = hr.start().api()
    jobspec = Jobspec.from_command(["true"])
    api.submit_many([jobspec] * 20_000, urgency="hold")
    stalled = hr.spawn("jobs", "-c0", "-n", "-o", "{id} {cwd}")
    first = stalled.stdout.readline()
    # With a snapshot held open, the WAL could not be reused and would grow by all of this.
    for _ in range(6):
        api.submit_many([Jobspec.from_command(["true", "x" * 10_000])] * 1000, urgency="hold")
    assert (hr.state / "headrace.db-wal").stat().st_size < 40 * 2**20
    assert psutil.Process(stalled.pid).memory_info().rss < 100 * 2**20
    ids = [line.split()[0] for line in [first, *stalled.stdout]]
    assert len(ids) == len(set(ids)) == 26_000


def test_an_id_above_what_a_double_holds_has_a_string_form_too(hr):
    hr.start()
    hr("shutdown")
    with closing(sqlite3.connect(hr.state / "headrace.db")) as database, database:
        database.execute("UPDATE meta SET value = value - 30 * 86400 WHERE key = 'epoch'")
    printed = hr.submit("--wait", "true")
    job = hr.info(printed)
    assert job["id"] > 2**53
    assert job["jobid"] == printed
    assert json.loads(hr("journal").stdout.splitlines()[0])["jobid"] == printed


def test_the_commands_that_print_ids_or_seconds_have_a_json_form(hr, api):
    (failed,), (post,) = api.jobs(results=["failed"]), api.jobs(name="post")
    assert hr.json("job", "last", "--json") == hr.json("pgrep", "--json", "po") == [post.id.f58]
    assert hr.json("rerun", "--failed", "--dry-run", "--json") == [failed.id.f58]
    assert hr.json("job", "timeleft", "--json", failed.id) == {"seconds": 0}
    assert hr.json("job", "timeleft", "--json") == {"seconds": None}
