"""One changed letter in the database, where SQLite sees nothing wrong."""

import pytest
from msgspec.msgpack import encode

import headrace

from support.damage import query


def change(hr, old, new):
    database = hr.state / "headrace.db"
    data = database.read_bytes()
    assert old in data and len(old) == len(new)
    database.write_bytes(data.replace(old, new))
    assert query(database, "PRAGMA integrity_check") == [("ok",)]


def submit_victim(hr, *flags):
    options = "--env=WORD=in_environment", "--output=in_template", "--retries=1"
    return hr.submit(*options, *flags, "sh", "-c", "touch ran", "in_command")


@pytest.mark.parametrize("part", ["environment", "template", "command"])
@pytest.mark.parametrize("checked", [False, True], ids=["started", "checked"])
def test_a_changed_jobspec_fails_its_job_and_no_other(hr, part, checked):
    victim = submit_victim(hr, "--urgency=hold")
    first = hr.submit("--urgency=hold", "true")
    second = hr.submit(f"--dependency=afterok:{first}", "true")
    hr("shutdown")
    change(hr, f"in_{part}".encode(), f"on_{part}".encode())
    if checked:
        assert f"ended: {victim}: its jobspec was lost" in hr("check", status=4).stdout
    hr.start()
    for job in (victim, first):
        hr("job", "urgency", job, "default", status=None)
    assert hr.instance.job(victim).wait().exception.type == "damage"
    assert hr.instance.job(second).wait().success
    assert list(hr.cwd.iterdir()) == []
    hr("job", "status", submit_victim(hr))  # it shares no damaged part


def test_a_prefetched_job_with_a_changed_environment_fails_alone(hr):
    def jobspec(word):
        return headrace.Jobspec.from_command(["true"], env={"PATH": "/usr/bin:/bin", "W": word})

    hr.start("--test-size=1", "--test-cores=1")
    hr("queue", "stop")
    words = ["victim" if number % 20 == 19 else "sound" for number in range(100)]
    jobs = hr.instance.submit_many(map(jobspec, words))
    hr("shutdown")
    change(hr, b'"victim"', b'"victor"')
    hr.start()("queue", "start")
    manager = hr.instance.uptime()["pid"]
    ends = [job.wait() for job in jobs]
    assert [info.success for info in ends] == [word == "sound" for word in words]
    assert {info.exception.type for info in ends if not info.success} == {"damage"}
    assert hr.instance.uptime()["pid"] == manager


@pytest.mark.parametrize("met_by", ["check", "a read"])
def test_a_changed_event_is_not_believed(hr, met_by):
    hr("job", "status", job := hr.submit("true"))
    hr("shutdown")
    # The stored `finish` with its status, and the `release` that follows it.
    change(hr, encode([6, 0]) + encode([7]), encode([6, 8]) + encode([7]))
    if met_by == "check":
        assert "part of its eventlog; it stays COMPLETED" in hr("check", status=4).stdout
    shown = hr("job", "eventlog", job)
    assert "status=0" in shown.stdout and "status=8" not in shown.stdout
    assert ("has been repaired" in shown.stderr) == (met_by == "a read")
    assert hr.info(job)["result"] == "COMPLETED"
