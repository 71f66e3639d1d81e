"""Commands that wait for a job or read its records."""

import json

from support.harness import event_names


def test_status_exits_with_the_largest_code(hr):
    good, bad, worse = (hr.sh(f"exit {code}").id for code in (0, 2, 7))
    assert hr("job", "status", good).stdout == ""
    assert len(hr("job", "status", "-v", bad, worse, good, status=7).stderr.splitlines()) == 3
    assert json.loads(hr("job", "status", "-j", bad, status=2).stdout)["waitstatus"] == 2 << 8
    (canceled := hr.sh("true", urgency="hold")).cancel()
    hr("job", "status", "-e", "55", canceled.id, bad, status=55)


def test_wait_takes_each_result_once(hr):
    good = hr.submit("--flags=waitable", "true")
    assert hr("job", "wait").stdout == f"{good}\n"
    hr.refusal("job", "wait", good, status=2)
    hr.refusal("job", "wait", hr.sh("exit 3", waitable=True).id)
    assert "waitable" in hr.refusal("job", "wait", hr.sh("true").id, status=2)
    hr.submit("--flags=waitable", "--cc=0-2", "sh", "-c", "exit {cc}")
    assert len(hr("job", "wait", "--all", status=1).stderr.splitlines()) == 2
    hr.refusal("job", "wait", status=2)


def test_wait_event(hr):
    job = hr.sh("true", urgency="hold")
    assert "start" in hr.refusal("job", "wait-event", "-t0.1s", job.id, "start")
    waiter = hr.spawn("job", "wait-event", "-v", "-fjson", job.id, "finish")
    assert json.loads(waiter.stdout.readline())["name"] == "submit"
    job.set_urgency(9)
    assert json.loads(waiter.stdout.readlines()[-1])["context"]["status"] == 0
    assert "priority=9" in hr("job", "wait-event", "-c2", job.id, "priority").stdout
    assert hr("job", "wait-event", "-q", "-mstatus=0", job.id, "finish").stdout == ""
    assert "finish" in hr.refusal("job", "wait-event", "-mstatus=1", job.id, "finish")
    assert "shell.start" in hr("job", "wait-event", "-pexec", job.id, "shell.start").stdout


def test_eventlog_in_each_form(hr):
    job = hr.sh("echo hello")
    followed = hr("job", "eventlog", "-F", job.id).stdout.splitlines()
    assert [line.split()[1] for line in followed] == event_names(job)
    assert hr("job", "eventlog", "-Toffset", job.id).stdout.startswith("0.000000 submit")
    assert hr("job", "eventlog", "-Tiso", job.id).stdout[10] == "T"
    assert hr("job", "eventlog", "-H", job.id).stdout.startswith("[")
    assert hr.events(job.id, "exec")[-1]["name"] == "done"
    assert "hello\n" in [e["context"].get("data") for e in hr.events(job.id, "output")]
    assert "nosuch" in hr.refusal("job", "eventlog", "-pnosuch", job.id)


def test_info_gives_records_that_replay_reads(hr):
    hr.start("--test-size=2", "--test-cores=2")
    job = hr.sh("exit 3", nodes=2)
    job.wait()
    execution = hr.json("job", "info", job.id, "R")["execution"]
    assert execution["R_lite"] == [{"rank": "0-1", "children": {"core": "0-1"}}]
    eventlog = hr("job", "info", job.id, "eventlog").stdout
    folded = json.loads(hr("replay", "--json", "-", input=eventlog).stdout)
    assert (folded["state"], folded["result"], folded["returncode"]) == ("INACTIVE", "FAILED", 3)
    assert "nosuch" in hr.refusal("job", "info", job.id, "nosuch")
    hr.refusal("job", "info", hr.sh("true", urgency="hold").id, "R")


def test_attach_options(hr):
    job = hr.instance.submit(["seq", "20"])
    job.wait()
    assert hr("job", "attach", "--tail=2", "-l", job.id).stdout == "0: 19\n0: 20\n"
    assert len(hr("job", "attach", "--tail", job.id).stdout.split()) == 10
    told = hr("job", "attach", "-E", "-X", job.id).stderr
    assert "job.clean" in told and "exec.shell.start" in told
    endless = hr.instance.submit(["sleep", "999"])
    hr("job", "attach", "-w", "start", endless.id)
    assert endless.info().state == "RUN"


def test_timeleft(hr):
    job = hr.instance.submit(["sleep", "999"])
    job.wait_event("start")
    assert hr("job", "timeleft", job.id).stdout == "4294967295\n"
    job.update(duration="10h")
    assert 0 < int(hr("job", "timeleft", job.id).stdout) <= 36000
    assert hr("job", "timeleft", "-H", job.id).stdout.endswith("h\n")
    assert "started" in hr.refusal("job", "timeleft", hr.sh("true", urgency="hold").id)
    assert hr("job", "timeleft").stdout == "4294967295\n"


def test_drain_waits_for_every_active_job(hr):
    job = hr.sh("true", urgency="hold")
    hr.refusal("queue", "drain", "-t0.1s")
    drain = hr.spawn("queue", "drain")
    job.set_urgency("default")
    assert drain.wait() == 0
    assert job.info().success
