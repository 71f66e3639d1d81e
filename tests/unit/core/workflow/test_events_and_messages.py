"""Dependencies on events and messages, and symbols that were not declared."""

import pytest

from support.model import USERID
from support.steps import fates, held, release, submitted, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def test_an_event_counts_whether_it_is_past_or_to_come(hr):
    target = hr.sh(hr.gate().wait, on_resize="tasks")
    early = submitted(hr, f"--dependency=event:{target.id}?name=grow", "true")
    assert f"waits for the event grow of {target.id}" in hr("why", early.id).stdout
    target.wait_event("start")
    target.grow(1)
    assert early.wait().success and target.info().state == "RUN"
    target.cancel()
    target.wait()
    assert hr.sh("true", dependencies=f"event:{target.id}?name=grow").wait().success


@pytest.mark.parametrize(("script", "fate"), [("true", "skipped"), ("false", "knock_on")])
def test_a_job_that_ends_without_the_event_fails_the_wait(hr, script, fate):
    target = held(hr, script)
    early = hr.sh("true", dependencies=f"event:{target.id}?name=grow")
    release(target)
    assert fates(early) == [fate]
    late = hr.sh("true", dependencies=f"event:{target.id}?name=grow")
    assert fates(late) == [fate] and "ended with no grow event" in hr("why", late.id).stdout


def test_what_could_never_be_met_is_refused(hr):
    job = held(hr)
    for dependency, cause in {
        f"event:{job.id}": "an event's name",
        f"event:{job.id}?name=grwo": "known: abort, alloc",
        f"event:{job.id}?name=grow&when=ok": "not a known key",
        "event:12345?name=grow": "no such job",
        "message:": "name is empty",
        "message:m?when=any": "not a known key",
    }.items():
        assert cause in hr.refusal("submit", f"--dependency={dependency}", "true")


def test_a_message_stays_sent_until_it_is_cleared(hr):
    early = submitted(hr, "--dependency=message:go", "true")
    of_all = hr.sh("true", dependencies="message:go?scope=global")
    assert "`headrace symbol send go`" in hr("why", early.id).stdout
    assert hr.json("jobs", "--json", early.id)["dependencies"] == ["message=go"]
    hr("symbol", "send", "go")
    assert fates(early, hr.sh("true", dependencies="message:go")) == ["completed"] * 2
    hr("symbol", "clear", "go")
    again = hr.sh("true", dependencies="message:go")
    assert waiting(again, of_all)
    hr.instance.send_message("go")
    hr.instance.send_message("go", scope="global")
    assert fates(again, of_all) == ["completed"] * 2


def test_a_name_that_keeps_its_scope_key_is_refused_and_not_sent_to_nobody(hr):
    job = hr.sh("sleep 999", makes="s?scope=global")
    job.wait_event("start")
    assert "--scope=global" in hr.refusal("symbol", "send", "go?scope=global")
    assert "give the name alone" in hr.refusal("job", "emit", job.id, "s?scope=global")
    hr("job", "emit", job.id, "s")
    assert hr.sh("true", needs="s?scope=global").wait().success


def test_a_clear_takes_no_message_from_jobs_that_a_crash_kept_waiting(make_model):
    model = make_model(checked=False)
    system = {"dependencies": [{"scheme": "message", "value": "m"}]}
    *_, last = model.submit_many(1001, system=system)  # more verdicts than one step acts on
    others = model.submit(system=system, userid=USERID + 1)
    model.face.workflows.send_message("m", False, USERID)
    model.face.workflows.clear_symbol("m", False, USERID)
    model.step()
    assert model.job(last).state == "DEPEND"
    model.restart()
    model.step()
    assert (model.job(last).state, model.job(others).state) == ("SCHED", "DEPEND")


@pytest.mark.parametrize("dag", [None, "d"])
def test_a_job_emits_a_symbol_that_it_did_not_declare(hr, dag):
    gate = hr.gate()
    job = hr.sh(f"{gate.wait}; false", dag=dag)
    early = hr.sh("true", dependencies="message:found")
    job.wait_event("start")
    hr("job", "emit", job.id, "found")
    assert early.wait().success
    gate.open()
    job.wait()
    done = hr("submit", *([f"--dag={dag}"] if dag else []), "--needs=found", "true")
    assert done.stderr == "" and hr.instance.job(done.stdout.strip()).wait().success
