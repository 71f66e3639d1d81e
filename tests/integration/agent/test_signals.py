"""Signals, from `job kill` and through an attached command."""

import signal

import pytest

from support.harness import await_lines, is_gone

LISTENER = "trap 'echo caught $FLUX_TASK_RANK; exit 7' {}; echo ready; sleep 999 & wait"


def undo_nohup():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def attached(hr, script, *command):
    process = hr.spawn(*(command or ("run", "sh", "-c", script)), preexec_fn=undo_nohup)
    assert process.stdout.readline() == "ready\n"
    return process


def test_kill_reaches_every_task_on_every_node(hr):
    hr.start("--test-size=2", "--test-cores=2")
    job = hr.sh(LISTENER.format("USR1"), ntasks=4)
    await_lines(job, 4)
    hr("job", "kill", "-s", "USR1", job.id)
    assert job.wait().returncode == 7
    assert job.output() == "".join(f"ready\ncaught {rank}\n" for rank in range(4))


@pytest.mark.parametrize("name", ["TERM", "HUP", "USR1"])
def test_run_forwards_a_signal(hr, name):
    process = attached(hr, LISTENER.format(name))
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.stdout.read() == "caught 0\n"
    assert process.wait() == 7


def test_ctrl_c_twice_cancels(hr):
    process = attached(hr, "echo ready; exec sleep 999")
    (job,) = hr.instance.last()
    process.send_signal(signal.SIGINT)
    assert "ctrl-C" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 143
    assert job.info().result == "CANCELED"


def test_ctrl_c_then_ctrl_z_detaches(hr):
    gate = hr.gate()
    process = attached(hr, f"echo ready; {gate.wait}; echo done")
    process.send_signal(signal.SIGINT)
    process.stderr.readline()
    process.send_signal(signal.SIGTSTP)
    assert process.wait() == 0
    gate.open()
    assert hr("job", "attach", hr.instance.last()[0].id).stdout == "ready\ndone\n"


def test_a_read_only_attachment_dies_alone(hr):
    gate = hr.gate()
    job = hr.sh(f"echo ready; {gate.wait}")
    process = attached(hr, None, "job", "attach", "--read-only", job.id)
    process.terminate()
    assert process.wait() != 0
    gate.open()
    assert job.wait().success


def test_run_cancels_its_job_when_its_reader_leaves(hr):
    process = attached(hr, "exec yes ready")
    process.stdout.close()
    assert "Traceback" not in process.stderr.read()
    assert hr.instance.last()[0].wait().result == "CANCELED"


def test_cancel_kills_a_task_that_ignores_sigterm(hr):
    hr.start(config='[node]\nkill-grace = "0.2s"')
    job = hr.sh("trap '' TERM; echo $$; exec sleep 999")
    pid = int(await_lines(job)[0])
    job.cancel()
    info = job.wait()
    assert (info.result, info.returncode) == ("CANCELED", 137)
    assert is_gone(pid)


def test_cancel_lets_a_stopped_task_act_on_sigterm(hr):
    hr.start(config='[node]\nkill-grace = "1h"')
    job = hr.sh(LISTENER.format("TERM"))
    await_lines(job)
    job.kill(signal.SIGSTOP)
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert "caught" in job.output()


def test_tasks_start_with_no_signal_ignored_or_blocked(hr):
    hr.start(prefix=["nohup"])
    lines = hr("run", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status").stdout.splitlines()
    standard = 2**31 - 1  # the C library keeps some of the others for itself
    assert [int(line.split()[1], 16) & standard for line in lines] == [0, 0]


def test_a_task_that_signals_its_group_harms_nothing_else(hr):
    agent = hr.agent_pid()
    assert hr.sh("kill -9 0").wait().returncode == 137
    assert hr.agent_pid() == agent
