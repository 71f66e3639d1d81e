"""A stream of short jobs, which are sent ahead to the one agent, under crashes and requests."""

import os
import signal
from collections import Counter

import pytest

import headrace

from support.harness import kill_and_wait, wait_for_exit

CORES, COUNT = 2, 300


@pytest.fixture(autouse=True)
def one_node(hr):
    hr.start("--test-size=1", f"--test-cores={CORES}")


def stream(hr, extras):
    """Each job notes its number. `extras` has a further command for some of the numbers."""
    scripts = (f"echo {number} >> ran; {extras.get(number, '')}" for number in range(COUNT))
    return hr.instance.submit_many(
        headrace.Jobspec.from_command(["sh", "-c", script]) for script in scripts
    )


def ran(hr):
    return [int(number) for number in (hr.cwd / "ran").read_text().split()]


def test_each_runs_exactly_once_through_kills_of_the_manager(hr):
    gates = {number: hr.gate(f"gate{number}") for number in (40, 110, 180, 250)}
    manager = hr.instance.uptime()["pid"]
    jobs = stream(hr, {number: gate.wait for number, gate in gates.items()})
    for gate in gates.values():
        gate.open()
        kill_and_wait(manager)
        manager = hr.instance.uptime()["pid"]
    assert all(info.success for info in hr.instance.wait(jobs))
    assert sorted(ran(hr)) == [*range(COUNT)]


@pytest.mark.parametrize("manager_too", [False, True])
def test_a_killed_agent_takes_down_only_the_jobs_that_it_had_started(hr, manager_too):
    gate, agent, manager = hr.gate(), hr.agent_pid(), hr.instance.uptime()["pid"]
    jobs = stream(hr, {100: gate.wait})
    gate.open()
    os.kill(agent, signal.SIGKILL)
    if manager_too:
        kill_and_wait(manager)
    wait_for_exit(agent)
    infos = hr.instance.wait(jobs)
    failed = {number for number, info in enumerate(infos) if not info.success}
    assert len(failed) <= CORES
    assert set(Counter(ran(hr)).values()) == {1}
    assert set(ran(hr)) | failed == set(range(COUNT))


def test_hold_cancel_and_expedite_reach_jobs_in_mid_stream(hr):
    # Both cores stop at a gate, with the next jobs prefetched behind them.
    gates = {number: hr.gate(f"gate{number}") for number in (100, 101)}
    jobs = stream(hr, {number: gate.wait for number, gate in gates.items()})
    jobs[101].wait_event("start")
    jobs[102].cancel()
    jobs[103].set_urgency("hold")
    jobs[250].set_urgency("expedite")
    gates[100].open()
    hr.instance.wait(jobs[104:])
    assert ran(hr)[102:] == [250, *range(104, 250), *range(251, COUNT)]
    gates[101].open()
    assert jobs[102].wait().result == "CANCELED"
    jobs[103].set_urgency("default")
    assert jobs[103].wait().success
    assert sorted(ran(hr)) == [number for number in range(COUNT) if number != 102]


def test_an_urgent_submit_overtakes_prefetched_jobs(hr):
    gates = {number: hr.gate(f"gate{number}") for number in (100, 101)}
    jobs = stream(hr, {number: gate.wait for number, gate in gates.items()})
    jobs[101].wait_event("start")
    hr.sh(f"echo {COUNT} >> ran", urgency="expedite")
    gates[100].open()
    jobs[-1].wait()
    gates[101].open()
    assert ran(hr)[102:] == [COUNT, *range(102, COUNT)]


def test_a_chain_runs_in_order_and_stops_at_its_first_failure(hr):
    script = "echo $FLUX_JOB_CC >> ran; [ $FLUX_JOB_CC != 60 ]"
    hr("submit", "--cc=0-99", "--updates=state", "sh", "-c", script)
    hr.instance.drain()
    assert ran(hr) == [*range(61)]
    assert sum(info.success for info in hr.instance.jobs(states=["inactive"])) == 60
