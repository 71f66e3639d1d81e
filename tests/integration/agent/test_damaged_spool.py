"""An agent's spool whose tail was cut or zeroed while no agent ran."""

import os
import signal

import psutil
import pytest

import headrace
from headrace.agent.link.spool import Spool, begin_spool

from support.harness import await_lines, is_gone, kill_and_wait, wait_for_exit
from support.observing import await_condition, check_not_spinning

RECORDS = [b"first", b"second one", b"third"]


def cut(data, at):
    return data[:at]


def zeroed(data, at):
    return data[:at].ljust(len(data), b"\0")


either_damage = pytest.mark.parametrize("damage", [cut, zeroed])


def records_of(spool):
    return [spool.read(number, 0)[0] for number in range(spool.first, spool.last + 1)]


@either_damage
def test_damage_at_any_byte_is_noticed_and_what_precedes_it_loads(tmp_path, caplog, damage):
    writer, ends = Spool(str(tmp_path), "a"), []
    for record in RECORDS:
        writer.append([record])
        ends.append((tmp_path / "a.1").read_bytes().index(record) + len(record))
    assert writer.sync()
    assert Spool(str(tmp_path), "a").whole
    sound = (tmp_path / "a.1").read_bytes()
    for at in range(len(sound)):
        (directory := tmp_path / str(at)).mkdir()
        (directory / "a.1").write_bytes(damage(sound, at))
        for _ in range(2):  # the first successor may die too
            caplog.clear()
            spool = Spool(str(directory), "a")
            assert not spool.whole
            assert records_of(spool) == RECORDS[: sum(end <= at for end in ends)]
            assert str(directory / "a.1.damaged") in caplog.text
        spool.discard()
        assert (directory / "a.1.damaged").read_bytes() == damage(sound, at)


def test_files_that_follow_the_damage_are_kept_too(tmp_path):
    writer = Spool(str(tmp_path), "a")
    for record in (b"small", b"x" * 2**23, b"in the next file"):
        writer.append([record])
    assert writer.sync()
    os.truncate(tmp_path / "a.1", 100)
    spool = Spool(str(tmp_path), "a")
    assert records_of(spool) == [b"small"]
    spool.discard()
    assert sorted(os.listdir(tmp_path)) == ["a.1.damaged", "a.3.damaged"]


def test_a_spool_with_nothing_to_deliver_is_whole(tmp_path):
    begin_spool(str(tmp_path), "a")
    spool = Spool(str(tmp_path), "a")
    assert spool.whole
    spool.append([b"x" * 2**20])
    spool.trim(1)
    successor = Spool(str(tmp_path), "a")
    assert successor.whole
    assert records_of(successor) == []
    spool.discard()


def spoil(hr, damage, where):
    """Returns the place where the file should be kept, and what should be in it."""
    (path,) = (hr.state / "spool/0").glob("*.[0-9]*")
    data = path.read_bytes()
    path.write_bytes(data := damage(data, where(data)))
    return path.with_name(path.name + ".damaged"), data


def check_reported_and_kept(hr, path, data):
    assert hr.sh("true").wait().success
    hr("shutdown")
    hr("run", "true")
    log = (hr.state / "headrace.log").read_text()
    assert f"the spool is damaged: {path}" in log
    assert "Traceback" not in log
    assert path.read_bytes() == data


@either_damage
def test_an_agent_that_left_in_order_does_not_repeat_a_job_whose_end_is_lost(hr, damage):
    hr.start("--test-size=1", "--test-cores=2")
    gates = hr.gate("first"), hr.gate("second")
    jobs = [
        hr.sh(f"echo {n} >> ran; echo $$; {gate.wait}; echo words of {n}; exit 7")
        for n, gate in enumerate(gates)
    ]
    pids, agent = [int(await_lines(job)[0]) for job in jobs], hr.agent_pid()
    hr.kill_manager()
    for gate, pid in zip(gates, pids, strict=True):
        gate.open()
        wait_for_exit(pid)
        await_spooled(hr, b"Exited", count=pids.index(pid) + 1)
    os.kill(agent, signal.SIGTERM)
    wait_for_exit(agent)
    kept = spoil(hr, damage, lambda data: data.index(b"words of 1"))
    intact, lost = hr.instance.wait(jobs, timeout=120)
    assert intact.returncode == 7
    assert jobs[0].output().endswith("words of 0\n")
    assert "node0" in lost.exception.note
    assert sorted((hr.cwd / "ran").read_text().split()) == ["0", "1"]
    check_reported_and_kept(hr, *kept)


def await_spooled(hr, text, count):
    (path,) = (hr.state / "spool/0").glob("*.[0-9]*")
    await_condition(lambda: path.read_bytes().count(text) >= count)


def children_of(pid):
    processes = (process.info for process in psutil.process_iter(["pid", "ppid", "name"]))
    return {info["pid"]: info["name"] for info in processes if info["ppid"] == pid}


def start_a_job_unknown_to_the_manager(hr):
    """The last of 32 jobs is prefetched, and starts after the one before it has killed the manager.

    Returns the jobs and the last one's pid, or None if they ran too slowly for prefetch.
    """
    agent, manager = hr.agent_pid(), hr.instance.uptime()["pid"]
    (hr.cwd / "ran").write_text("")
    stay = f"[ -e too_slow.{manager} ] || exec sleep 999"
    extras = {30: f"kill -9 {manager}", 31: stay}
    jobs = hr.instance.submit_many(
        headrace.Jobspec.from_command(["sh", "-c", f"echo {n} >> ran; {extras.get(n, '')}"])
        for n in range(32)
    )
    wait_for_exit(manager)
    for _ in range(2):  # in between, the agent has had its chance to start the next
        await_condition(lambda: set(children_of(agent).values()) <= {"sleep"})
        check_not_spinning(agent)
    for pid in children_of(agent):
        return jobs, pid
    (hr.cwd / f"too_slow.{manager}").touch()
    hr.instance.drain()
    return None


@either_damage
def test_a_prefetched_job_is_not_repeated_when_the_record_of_its_start_is_lost(hr, damage):
    hr.start("--test-size=1", "--test-cores=1")
    agent = hr.agent_pid()
    while not (started := start_a_job_unknown_to_the_manager(hr)):
        pass
    jobs, pid = started
    kill_and_wait(agent)
    # To the end of the record before, so that what is left looks complete.
    kept = spoil(hr, damage, lambda data: data.rindex(b"Exited") - 10)
    infos = hr.instance.wait(jobs, timeout=120)
    assert "may have started" in infos[-1].exception.note
    assert all(info.success for info in infos[:-2])  # that record has the exit before it too
    assert (hr.cwd / "ran").read_text().split() == list(map(str, range(32)))
    assert is_gone(pid)
    check_reported_and_kept(hr, *kept)


@either_damage
def test_with_its_identity_damaged_an_agents_processes_are_still_killed(hr, damage):
    job = hr.sh("echo $$; exec sleep 999")
    pid, agent = int(await_lines(job)[0]), hr.agent_pid()
    hr.kill_manager()
    kill_and_wait(agent)
    path = hr.state / "spool/0/identity.json"
    path.write_bytes(data := damage(path.read_bytes(), 9))
    assert job.wait().result == "FAILED"
    assert is_gone(pid)
    check_reported_and_kept(hr, path.with_name("identity.json.damaged"), data)


def test_a_spool_from_before_end_marks_is_delivered_and_not_called_damaged(hr):
    hr.start()
    gate = hr.gate()
    job = hr.sh(f"echo; {gate.wait}; echo last words; exit 7")
    await_lines(job)
    agent = hr.agent_pid()
    hr.kill_manager()
    gate.open()
    await_spooled(hr, b"Exited", count=1)
    kill_and_wait(agent)
    spoil(hr, cut, lambda data: -8)
    identity = hr.state / "spool/0/identity.json"
    identity.write_text(identity.read_text().replace(',"end_marks":true', ""))
    hr("check")
    assert (job.wait().returncode, job.output()) == (7, "\nlast words\n")
    assert "damaged" not in (hr.state / "headrace.log").read_text()
