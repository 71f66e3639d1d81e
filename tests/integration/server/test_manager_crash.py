"""kill -9 of the manager loses nothing."""

import json
import os
import signal

import headrace

from support.harness import await_lines, event_names, kill_and_wait, wait_for_exit

ORDINARY = "submit validate depend priority alloc start finish release free clean"


def test_running_and_pending_jobs_carry_on(hr):
    hr.start("--test-size=2", "--test-cores=1")
    agents, gate = hr.instance.uptime()["agents"], hr.gate()
    running = hr.sh(f"echo before; [ $FLUX_TASK_RANK = 1 ] || {gate.wait}; exit 3", ntasks=2)
    pending = [hr.sh(f"echo {number}", ntasks=2) for number in range(5)]
    await_lines(running, 2)
    hr.kill_manager()
    assert hr("jobs", "-no", "{state}").stdout.split() == ["SCHED"] * 5 + ["RUN"]
    assert [a["pid"] for a in hr.instance.uptime()["agents"]] == [a["pid"] for a in agents]
    gate.open()
    assert running.wait().returncode == 3
    assert running.output() == "before\n" * 2
    started = [info.t_run for info in hr.instance.wait(pending)]
    assert started == sorted(started)
    assert [job.output() for job in pending] == [f"{number}\n" * 2 for number in range(5)]


def test_a_job_that_ends_while_no_manager_runs_reports_its_true_end(hr):
    gate = hr.gate()
    job = hr.sh(f"echo $$; {gate.wait}; seq 1000000; echo err >&2; exit 42")
    (pid,) = await_lines(job)
    hr.kill_manager()
    gate.open()
    wait_for_exit(int(pid))
    done = hr("job", "attach", job.id, status=42)
    assert done.stdout.split() == [pid, *map(str, range(1, 1000001))]
    assert done.stderr.startswith("err\n")
    assert event_names(job) == ORDINARY.split()


def test_a_time_limit_is_enforced_while_no_manager_runs(hr):
    manager = hr.instance.uptime()["pid"]
    job = hr.sh(f"kill -9 {manager}; echo $$ > {hr.gate().path}; exec sleep 999", time_limit=1)
    wait_for_exit(int((hr.cwd / "gate").read_text()))
    hr("job", "status", job.id, status=142)
    assert job.info().result == "TIMEOUT"


def test_holds_memos_updates_and_waitable_results_survive(hr):
    held = hr.sh("true", urgency="hold")
    held.add_memo({"stage": "mesh"})
    held.update(duration="2h", name="renamed")
    taken, untaken = (hr.sh("true", waitable=True) for _ in range(2))
    hr.instance.reap(taken)
    before = held.info()
    hr.kill_manager()
    assert held.info() == before
    assert hr.instance.reap().id == untaken.id
    assert hr.instance.reap() is None
    assert hr.sh("true").id > untaken.id


def test_a_cancel_that_was_acknowledged_is_carried_out(hr):
    job = hr.sh("echo ready; exec sleep 999")
    await_lines(job)
    os.kill(agent := hr.agent_pid(), signal.SIGSTOP)
    job.cancel()
    hr.kill_manager()
    os.kill(agent, signal.SIGCONT)
    assert job.wait().result == "CANCELED"


def test_each_job_of_an_ensemble_runs_exactly_once_through_many_kills(hr):
    hr.start("--test-size=3", "--test-cores=2")
    count, script = 1200, "echo {cc} >> ran; echo {cc}"
    with open(hr.cwd / "ids", "w") as ids:
        submit = hr.spawn("submit", f"--cc=1-{count}", "--wait", "sh", "-c", script, stdout=ids)
    for entry in hr.instance.journal(follow=True):
        if entry.seq in (1, 1500, 5000, 7000, 9000, 11000):
            kill_and_wait(hr.instance.uptime()["pid"])
        if entry.seq == 11000:
            break
    assert submit.communicate()[1] == ""
    assert submit.returncode == 0
    assert sorted(map(int, (hr.cwd / "ran").read_text().split())) == [*range(1, count + 1)]
    jobs = [hr.instance.job(job) for job in (hr.cwd / "ids").read_text().split()]
    assert set(jobs) == set(hr.instance.last(None))
    assert [int(job.output()) for job in jobs] == [*range(1, count + 1)]


def test_a_wait_for_very_many_jobs_yields_each_once_across_a_kill(hr):
    jobspecs = [headrace.Jobspec.from_command(["true"])] * 11000  # over two requests of ids
    jobs = hr.instance.submit_many(jobspecs, urgency="hold")
    hr.instance.cancel_all()
    ends = hr.instance.as_completed(jobs)
    first = next(ends)
    hr.kill_manager()
    assert sorted(info.id for info in (first, *ends)) == [job.id for job in jobs]


def test_a_followed_journal_has_no_gap_or_repeat(hr):
    hr.start()
    follower, seen = hr.spawn("journal", "--follow"), []
    for _ in range(3):
        hr.instance.submit_many([headrace.Jobspec.from_command(["true"])] * 20)
        seen.append(follower.stdout.readline())
        hr.kill_manager()
    hr.instance.drain()
    whole = hr("journal").stdout.splitlines(keepends=True)
    seen += [follower.stdout.readline() for _ in whole[3:]]
    assert seen == whole
    assert [json.loads(line)["seq"] for line in seen] == [*range(1, 601)]


def test_run_neither_loses_nor_repeats_input_or_output(hr):
    process = hr.spawn("run", "sh", "-c", "cat; exit 6")
    for round_ in range(4):
        text = "".join(f"{round_}.{number}\n" for number in range(5000))
        process.stdin.write(text)
        process.stdin.flush()
        first = process.stdout.readline()
        hr.kill_manager()
        assert first + process.stdout.read(len(text) - len(first)) == text
    process.stdin.close()
    assert process.stdout.read() == ""
    assert process.wait() == 6


def test_a_job_brings_the_manager_back_with_all_its_resources(hr):
    hr.start(env={"CUDA_VISIBLE_DEVICES": "4,5"})
    cores, gate = hr.sh("true", nodes=1).wait().ncores, hr.gate()
    revived = hr.gate("revived")
    job = hr.sh(f"echo ready; {gate.wait}; headrace job memo self back=1; {revived.wait}")
    await_lines(job)
    hr.kill_manager()
    gate.open()
    revived.open()
    assert job.wait().memo == {"back": 1}
    # Only a new agent takes its resources from the manager that the job started.
    hr.sh(f"kill -9 {hr.agent_pid()}; exec sleep 999").wait()
    whole = hr.sh("echo $CUDA_VISIBLE_DEVICES", nodes=1, gpus_per_node=2)
    assert whole.wait().ncores == cores
    assert whole.output() == "4,5\n"


def test_shutdown_after_a_crash_stops_the_agent_and_its_jobs(hr):
    job = hr.sh("echo $$; exec sleep 999")
    pids = int(await_lines(job)[0]), hr.agent_pid()
    hr.kill_manager()
    hr("shutdown")
    assert all(wait_for_exit(pid, timeout=60) for pid in pids)
    assert hr.info(job.id)["result"] == "CANCELED"


def test_many_commands_after_a_crash_bring_back_one_manager(hr):
    hr.kill_manager()
    commands = [hr.spawn("uptime", "--json") for _ in range(5)]
    assert len({json.loads(command.communicate()[0])["pid"] for command in commands}) == 1
