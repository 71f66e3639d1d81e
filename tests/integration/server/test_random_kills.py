"""kill -9 at random moments in a stream of short jobs, judged by what the jobs themselves did.

SOAK_KILLS, SOAK_JOBS and SOAK_SEED set the size and the choices. The moments also depend on the
machine, so a seed does not repeat a run exactly.
"""

import contextlib
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import headrace

from support.harness import await_lines, kill_and_wait

KILLS = int(os.environ.get("SOAK_KILLS", 8))
JOBS = int(os.environ.get("SOAK_JOBS", 1000))
SEED = int(os.environ.get("SOAK_SEED", 0))
CORES = 2

pytestmark = pytest.mark.timeout(600 + 20 * KILLS)


class Witness:
    """A FIFO to which each job writes a line, which shows progress without asking Headrace."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path, self.lines = path, []
        self._fd = os.open(path, os.O_RDWR)
        self._news = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def await_lines(self, count):
        with self._news:
            self._news.wait_for(lambda: len(self.lines) >= count)

    def close(self):
        """Returns all that was written, as tuples of numbers."""
        os.write(self._fd, b"end\n")
        self._reader.join()
        return [tuple(map(int, line.split())) for line in self.lines]

    def _read(self):
        with open(self._fd) as file:
            for line in iter(file.readline, "end\n"):
                with self._news:
                    self.lines.append(line)
                    self._news.notify()


@pytest.fixture
def in_background(hr):
    threads = ThreadPoolExecutor()
    yield threads.submit
    threads.shutdown(wait=False)  # after a failure, it is the shutdown that ends their waits


def managers(hr):
    """Also one that is still starting, and cannot be asked for its pid."""
    found = []
    for process in hr.processes():
        with contextlib.suppress(psutil.Error):
            if "'headrace.server'" in " ".join(process.cmdline()):
                found.append(process)
    return found


def kill_starting_manager(hr, chance, seconds):
    """Returns whether a client had started one."""
    for _ in range(3):
        time.sleep(chance.uniform(0, seconds))
        if racing := managers(hr):  # each client starts one, and all but one will give way
            for process in racing:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return True
    return False


def follow_to_the_end(instance, jobs):
    """Like a user's `--wait`, it brings the manager back each time. Returns the journal's gaps."""
    gaps, last = [], 0
    for entry in instance.journal(follow=True):
        gaps += [(last, entry.seq)] * (entry.seq != last + 1)
        last, jobs = entry.seq, jobs - (entry.event.name == "clean")
        if not jobs:
            break
    return gaps


@pytest.mark.parametrize("nodes", [1, 3], ids=["jobs_in_line", "three_nodes"])
def test_kills_of_the_manager_lose_no_job_and_repeat_none(hr, in_background, nodes):
    # The one node is the machine itself, so that its tasks are bound as a user's are.
    hr.start(*([f"--test-size={nodes}", f"--test-cores={CORES}"] if nodes > 1 else []))
    chance, witness = random.Random(SEED), Witness(hr.cwd / "witness")
    agents = [hr.agent_pid(rank) for rank in range(nodes)]
    script = f"echo $0 > {witness.path}; echo $0"
    jobs, moments, took = [], Counter(), {"submit": 0.02, "restart": 0.3}

    def timed(what, action):
        began, result = time.monotonic(), action()
        took[what] = time.monotonic() - began
        return result

    def submit(up_to):
        commands = (["sh", "-c", script, str(number)] for number in range(len(jobs), up_to))
        jobspecs = list(map(headrace.Jobspec.from_command, commands))
        return in_background(lambda: jobs.extend(hr.instance.submit_many(jobspecs)))

    follower = in_background(follow_to_the_end, hr.api(), JOBS)
    submit(JOBS // 3).result()  # so that every restart finds a long queue
    while (done := moments.total()) < KILLS:
        manager = hr.instance.uptime()["pid"]
        witness.await_lines(min(len(jobs), int((done + chance.random()) * 0.9 * JOBS / KILLS)))
        due = JOBS // 3 + (JOBS - JOBS // 3) * (done + 1) // KILLS
        if done % 2:
            timed("submit", submit(due).result)
        submitting = submit(due)
        time.sleep(chance.uniform(0, min(took["submit"], 0.5)))
        moments["while jobs ran" if submitting.done() else "during a submit"] += 1
        kill_and_wait(manager)
        for _ in range(min(chance.choice((0, 0, 1, 2)), KILLS - moments.total())):
            moments["during a restart"] += kill_starting_manager(hr, chance, took["restart"])
        timed("restart", hr.instance.uptime)
        submitting.result()
    submit(JOBS).result()

    assert follower.result() == []
    assert sorted(witness.close()) == [(number,) for number in range(JOBS)]
    assert hr.instance.last(None) == jobs[::-1]
    assert [info for info in hr.instance.wait(jobs) if not info.success] == []
    assert [job.output() for job in jobs] == [f"{number}\n" for number in range(JOBS)]
    assert [hr.agent_pid(rank) for rank in range(nodes)] == agents
    print(f"seed {SEED}: {JOBS} jobs, and kills {dict(moments)}")


@pytest.mark.parametrize("retries", [0, 100])
@pytest.mark.parametrize("nodes", [1, 3], ids=["jobs_in_line", "three_nodes"])
def test_kills_of_agents_cost_only_what_ran_there_and_leave_no_process(hr, nodes, retries):
    hr.start(f"--test-size={nodes}", f"--test-cores={CORES}")
    chance, witness = random.Random(SEED), Witness(hr.cwd / "witness")
    kills, each = max(KILLS // 3, 1), 150
    script = f"echo $0 $HEADRACE_ATTEMPT > {witness.path}"
    # Whichever agent is killed has a job that would never end, with a process that has left it.
    stay = "setsid sleep 999 & echo; [ $HEADRACE_ATTEMPT -gt 1 ] || exec sleep 999"
    jobs = []
    for _ in range(kills):
        rank, seen = chance.randrange(nodes), len(witness.lines)
        stayer = hr.sh(stay, requires=f"rank:{rank}", retries=retries)
        await_lines(stayer)
        agent = hr.agent_pid(rank)
        commands = (["sh", "-c", script, str(len(jobs) + number)] for number in range(each))
        batch = hr.instance.submit_many(
            headrace.Jobspec.from_command(command, retries=retries) for command in commands
        )
        witness.await_lines(seen + chance.randrange(each - 20))
        kill_and_wait(agent)
        infos = hr.instance.wait([stayer, *batch])
        hit = [info for info in infos if info.attempt > 1 or not info.success]
        assert infos[0] in hit
        assert len(hit) <= CORES
        assert all(info.success == bool(retries) for info in hit)
        for info in hit:
            events = hr.instance.job(info.id).events()
            (cause,) = (event for event in events if event.name in ("abort", "exception"))
            assert f"node failure on node{rank}" in cause.context["note"]
        assert [process for process in hr.processes() if process.name() in ("sleep", "sh")] == []
        jobs += infos[1:]

    ran = witness.close()
    assert len(ran) == len(set(ran))
    assert all(attempt <= jobs[number].attempt for number, attempt in ran)
    assert {(n, info.attempt) for n, info in enumerate(jobs) if info.success} <= set(ran)
