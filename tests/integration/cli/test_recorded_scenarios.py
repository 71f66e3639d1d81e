"""Scenarios recorded from Flux, run live with `headrace` in its place."""

import json
import re
import subprocess

import pytest

from support.harness import event_names, kill_and_wait
from support.reference import DATA, needs_data

pytestmark = needs_data

SAME = [
    "afterany-satisfied",
    "afterany-target-cancelled-pending",
    "afterexcept-satisfied",
    "afterexcept-target-cancelled-pending",
    "afternotok-failed",
    "afternotok-satisfied",
    "afternotok-target-cancelled-pending",
    "afterok-failed",
    "afterok-satisfied",
    "afterok-target-already-succeeded",
    "afterok-two-parents",
    "afterstart-failed",
    "afterstart-satisfied",
    "bad-output-path",
    "begin-time-cancelled",
    "begin-time-past",
    "begin-time-satisfied",
    "cancel-running",
    "command-not-found",
    "duration-update-pending",
    "duration-update-running",
    "exit-3",
    "expedite",
    "hold-release",
    "job-kill-term",
    "killed-by-signal",
    "memo",
    "multi-node",
    "multi-node-mixed-exit",
    "multi-node-straggler",
    "not-executable",
    "singleton-satisfied",
    "success",
    "timeout",
]


def load(name):
    return json.loads((DATA / f"flux/scenarios/{name}.json").read_text())


def play(hr, commands):
    """Returns the exit code of each command, and the job that they call J."""
    hr.start("--test-size=4", "--test-cores=2")
    (hr.cwd / "noexec.sh").write_text("#!/bin/sh\n")
    lines = [re.sub(r"\bflux\b", "headrace", line) for line in commands]
    script = "".join(f"{{ {line}; }} >&2; echo $?\n" for line in lines) + "echo ${J:-none}"
    script = script.replace("/home/user", str(hr.cwd))
    done = subprocess.run(["sh", "-c", script], env=hr.env, capture_output=True, text=True)
    *codes, job = done.stdout.split()
    return list(map(int, codes)), None if job == "none" else hr.instance.job(job)


def whole_job_events(job):
    """Flux releases all nodes at once, and Headrace each when it is done."""
    return [e.name for e in job.events() if e.name != "release" or e.context["final"]]


@pytest.mark.parametrize("name", SAME)
def test_a_scenario_ends_as_it_did_in_flux(hr, name):
    recorded = load(name)
    codes, job = play(hr, recorded["commands"])
    assert codes == recorded["command_exit_codes"]
    hr("job", "status", job.id, status=recorded["exit_code"])
    hr("job", "attach", job.id, status=recorded["attach_exit_code"])
    assert whole_job_events(job) == [event["name"] for event in recorded["eventlog"]]
    ours, theirs = hr.info(job.id), recorded["listing"]
    for key in ("state", "result", "returncode", "waitstatus", "success", "name", "ntasks"):
        assert ours.get(key) == theirs.get(key), key
    for key in ("occurred", "type", "severity"):
        assert ours["exception"].get(key) == theirs["exception"].get(key), key


def test_a_lost_node_fails_the_job_as_it_did_in_flux(hr):
    recorded = load("node-lost")
    _, job = play(hr, [line.replace("sleep 8", "sleep 999") for line in recorded["commands"][:2]])
    kill_and_wait(hr.agent_pid(3))
    info = job.wait()
    assert whole_job_events(job) == [event["name"] for event in recorded["eventlog"]]
    assert info.result == recorded["listing"]["result"]
    assert info.returncode == recorded["listing"]["returncode"]
    assert "node3" in info.exception.note


def test_a_missing_directory_fails_the_job_unlike_in_flux(hr):
    codes, job = play(hr, load("bad-cwd")["commands"])
    assert codes == [0, 1]
    assert "exception" in event_names(job)


def test_what_can_never_fit_is_refused_at_submit_unlike_in_flux(hr):
    assert play(hr, load("unsatisfiable")["commands"]) == ([1], None)


@pytest.mark.parametrize("name", ["begin-time-failed", "dependency-unknown-id", "singleton-failed"])
def test_a_bad_dependency_is_refused_as_it_was_in_flux(hr, name):
    recorded = load(name)
    assert play(hr, recorded["commands"]) == (recorded["command_exit_codes"], None)


def test_a_dependency_on_a_failed_job_is_accepted_and_fails_unlike_in_flux(hr):
    codes, job = play(hr, load("afterok-target-already-failed")["commands"])
    assert codes == [0, 1, 0]
    job.wait()
    assert event_names(job) == [event["name"] for event in load("afterok-failed")["eventlog"]]


def test_a_symbol_is_accepted_unlike_in_flux(hr):
    codes, job = play(hr, load("dependency-symbol-rejected")["commands"])
    assert codes == [0]
    assert job.wait().success
