"""`jobs`, `job last` and `journal`: what has been submitted, and what became of it."""

import json

import pytest


@pytest.fixture
def mixed(hr):
    hr.start("--test-size=1", "--test-cores=1")
    hr.sh("true", name="good").wait()
    hr.sh("exit 3", name="bad", queue="short").wait()
    hr.sh("true", name="dropped", urgency="hold").cancel()
    hr.sh("exec sleep 999", name="busy").wait_event("start")
    for name, urgency in (("held", 0), ("low", 5), ("high", 20)):
        hr.sh("true", name=name, urgency=urgency)
    return hr


def test_selections_and_order(mixed):
    for flags, names in {
        "": "high low held busy",
        "-A": "high low held busy",
        "-a": "high low held busy dropped bad good",
        "--since=-1h": "high low held busy dropped bad good",
        "-f pending": "high low held",
        "-f running,failed": "busy bad",
        "-f CA -f CD": "dropped good",
        "-a --name=bad": "bad",
        "-a -q short": "bad",
        "-a -u 54321": "",
        "-c2": "high low",
        "--sort=name": "busy held high low",
        "--sort=-t_submit": "high low held busy",
    }.items():
        assert mixed("jobs", "-no", "{name}", *flags.split()).stdout.split() == names.split(), flags


def test_formats(mixed):
    heading, *rows = mixed("jobs", "-a").stdout.splitlines()
    assert " ".join(heading.split()) == "JOBID QUEUE USER NAME ST NTASKS NNODES TIME INFO"
    assert [row.split()[-1] for row in rows[2:4]] == ["held", "node0"]
    for name in ("long", "deps", "endreason"):
        assert len(mixed("jobs", "-ano", name).stdout.splitlines()) == 7
    fields = "{status_abbrev}|{returncode}|{nodelist}|{attempt}|{queue:>7}"
    assert mixed("jobs", "-ffailed", "-no", fields).stdout == "F|3|node0|1|  short\n"
    assert "\x1b[" in mixed("jobs", "-a", "--color=always").stdout
    listed = mixed.json("jobs", "-a", "--json")["jobs"]
    assert [job.get("result") for job in listed[3:]] == [None, "CANCELED", "FAILED", "COMPLETED"]


def test_every_field_prints_for_a_job_in_every_state(mixed):
    fields = mixed("jobs", "-o", "help").stdout.partition("fields:")[2].split()
    everything = " ".join(f"{{{field}}}" for field in fields)
    assert len(mixed("jobs", "-a", "-o", everything).stdout.splitlines()) == 8


def test_bad_selections_and_formats_are_refused(hr):
    for flag in (
        "-fnosuch",
        "-onosuch",
        "-o{nosuch}",
        "--sort=nosuch",
        "-unosuch",
        "--since=nosuch",
    ):
        assert "nosuch" in hr.refusal("jobs", flag)
    assert hr.json("jobs", "--json") == {"jobs": []}


def test_no_memo_or_name_can_break_a_listing(hr):
    job = hr.submit("--urgency=hold", "--job-name=two\nlines {x} \x1b[2J", "true")
    for key in ("class", "import", "__class__", "0", "a b", "{", "items"):
        hr("job", "memo", job, f"{key}=kept")
    listing = hr("jobs", "-n").stdout
    assert len(listing.splitlines()) == 1
    assert "\x1b" not in listing
    assert (
        hr("jobs", "-no", "{user.class} {user.items} {user.absent}").stdout.split() == ["kept"] * 2
    )
    assert hr.info(job)["annotations"]["user"]["import"] == "kept"


def test_last_gives_the_latest_ids(hr):
    assert "job" in hr.refusal("job", "last")
    ids = hr.submit("--cc=1-3", "true").split()
    assert hr("job", "last").stdout.split() == ids[-1:]
    assert hr("job", "last", "2").stdout.split() == [ids[2], ids[1]]
    assert hr("job", "last", "[::-1]").stdout.split() == ids


def test_the_journal_resumes_from_a_cursor(hr):
    job = hr.sh("true")
    job.wait()
    entries = [json.loads(line) for line in hr("journal").stdout.splitlines()]
    assert [entry["name"] for entry in entries] == [event["name"] for event in hr.events(job.id)]
    assert {hr.instance.job(entry["id"]) for entry in entries} == {job}
    assert hr.json("journal", "--after", entries[-2]["seq"]) == entries[-1]
    assert hr("journal", "--after", entries[-1]["seq"]).stdout == ""
    assert "999" in hr.refusal("journal", "--after=999")
