"""Agents that die or fall silent."""

import os
import signal

from headrace.client.link.connection import Connection

from support.harness import await_lines, is_gone, kill_and_wait, wait_for_exit

WITH_A_STRAY = "setsid sleep 999 & echo $$ $!; exec sleep 999"


def pids_of(job, tasks=1):
    return [int(pid) for line in await_lines(job, tasks) for pid in line.split()]


def test_a_killed_agent_fails_its_job_and_is_replaced(hr):
    hr.start("--test-size=1", "--test-cores=1")
    job = hr.sh(WITH_A_STRAY)
    pids = pids_of(job)
    later = hr.sh("true")
    kill_and_wait(hr.agent_pid())
    assert "node0" in hr("job", "attach", job.id, status=None).stderr
    assert job.info().result == "FAILED"
    assert later.wait().success
    assert all(map(is_gone, pids))
    assert await_lines(job)[0].split() == list(map(str, pids))


def test_losing_one_node_ends_the_whole_job_and_no_other(hr):
    hr.start("--test-size=3", "--test-cores=1")
    gate = hr.gate()
    wide, other = hr.sh(WITH_A_STRAY, nodes=2), hr.sh(gate.wait)
    pids = pids_of(wide, 2)
    kill_and_wait(hr.agent_pid(1))
    info = wide.wait()
    assert info.result == "FAILED"
    assert "node1" in info.exception.note
    gate.open()
    assert other.wait().success
    assert hr.sh("true", nodes=3).wait().success
    assert all(map(is_gone, pids))


def test_a_silent_agent_is_a_lost_node_until_it_returns(hr):
    hr.start("--test-size=1", "--test-cores=1", config='[node]\nlost-after = "2s"')
    job = hr.sh(WITH_A_STRAY)
    pids, agent = pids_of(job), hr.agent_pid()
    os.kill(agent, signal.SIGSTOP)
    try:
        info = job.wait()
        later = hr.sh("true")
    finally:
        if not is_gone(agent):
            os.kill(agent, signal.SIGCONT)
    assert info.result == "FAILED"
    assert "node0" in info.exception.note
    assert later.wait().success
    assert all(map(is_gone, pids))
    assert job.info() == info


def test_manager_and_agent_die_together(hr):
    hr.start("--test-size=1", "--test-cores=1")
    job, pending = hr.sh(f"echo once >> ran; {WITH_A_STRAY}"), hr.sh("true")
    pids, agent = pids_of(job), hr.agent_pid()
    hr.kill_manager()
    kill_and_wait(agent)
    assert job.wait().result == "FAILED"
    assert pending.wait().success
    assert all(map(is_gone, pids))
    assert (hr.cwd / "ran").read_text() == "once\n"


def test_output_noted_by_an_agent_that_then_left_is_delivered_by_its_successor(hr):
    gate = hr.gate()
    job = hr.sh(f"echo $$; {gate.wait}; echo last words; exit 9")
    (pid,), agent = pids_of(job), hr.agent_pid()
    hr.kill_manager()
    gate.open()
    wait_for_exit(pid)
    os.kill(agent, signal.SIGTERM)
    wait_for_exit(agent)
    assert job.wait().result == "FAILED"
    assert job.output().endswith("last words\n")


def test_an_idle_agents_death_costs_no_job(hr):
    kill_and_wait(hr.agent_pid())
    assert hr("run", "echo", "fine").stdout == "fine\n"


def test_a_submit_that_overtakes_the_news_of_an_agents_death_loses_no_job(hr, monkeypatch):
    agent, manager, send = hr.agent_pid(), hr.instance.uptime()["pid"], Connection.send

    def send_and_continue(*arguments):
        send(*arguments)
        os.kill(manager, signal.SIGCONT)

    monkeypatch.setattr(Connection, "send", send_and_continue)
    os.kill(manager, signal.SIGSTOP)
    kill_and_wait(agent)
    assert hr.sh("true").wait().success
