"""An `Executor`'s calls are forked from warm interpreters, and are still jobs of their own."""

import atexit
import gzip
import os
import random
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path

import cloudpickle
import psutil
import pytest

import headrace
from headrace.errors import FormatError

from support.harness import await_lines, kill_and_wait, wait_for_exit


@pytest.fixture
def hr(hr, monkeypatch):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    monkeypatch.syspath_prepend(hr.cwd)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield hr.start("--test-size=1", "--test-cores=2", "--test-gpus=2")
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def pool(hr):
    with headrace.Executor(hr.instance) as executor:
        yield executor
        hr.instance.cancel_all()


def at_gate(path):
    print(os.getpid(), os.getppid())
    Path(path).read_text()
    return "done"


def held(pool, gate):
    """A call that runs, its pid, and its interpreter's."""
    future = pool.submit(at_gate, gate.path)
    return future, *map(int, await_lines(pool.job(future))[0].split())


def test_calls_share_an_interpreter_and_nothing_else(hr, pool):
    def facts():
        seen, os.environ["SEEN"] = os.environ.get("SEEN"), "1"
        assert os.getsid(0) == os.getpid() and "HEADRACE_CALL" not in os.environ
        assert len(os.listdir("/proc/self/fd")) == 5  # with the result's, and this listing's
        return os.getppid(), seen, os.environ["FLUX_JOB_ID"], random.random()

    futures = [pool.submit(facts) for _ in range(4)]
    parents, seen, ids, numbers = zip(*(future.result() for future in futures), strict=True)
    assert len(set(parents)) == 1 and parents[0] != hr.agent_pid(0)
    assert seen == (None,) * 4 and len(set(numbers)) == 4
    assert list(map(hr.instance.job, ids))[2].id == pool.job(futures[2]).id
    assert pool.job(futures[0]).info().cpu_time > 0


def test_a_call_has_the_surroundings_of_its_own_submit(hr, pool, monkeypatch):
    def facts():
        variables = map(os.environ.get, ("COLOR", "CUDA_VISIBLE_DEVICES"))
        return *variables, os.umask(0), resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.getcwd()

    assert pool.submit(facts).result()[0] is None
    monkeypatch.setenv("COLOR", "red")
    umask = os.umask(0o057)
    try:
        other = pool.with_options(gpus_per_task=2, rlimits={"nofile": 99}, cwd=hr.cwd).submit(facts)
    finally:
        os.umask(umask)
    assert other.result() == ("red", "0,1", 0o057, 99, str(hr.cwd))


def test_a_preloaded_module_is_imported_once_and_again_when_it_is_edited(hr):
    def read():
        return sys.modules["study"].VALUE, sys.modules["study"].PID

    (module := hr.cwd / "study.py").write_text("import os; PID, VALUE = os.getpid(), 1")
    with headrace.Executor(hr.instance, preload=["study"]) as pool:
        assert pool.submit(read).result() == pool.submit(read).result()
        module.write_text("import os; PID, VALUE = os.getpid(), 22")
        assert [pool.submit(read).result()[0] for _ in range(3)] == [22] * 3
        assert pool.submit(read).result() == pool.submit(read).result()


def test_a_module_that_cannot_be_preloaded_fails_the_call(hr):
    with pytest.raises(FormatError, match="names of modules"):
        headrace.Executor(hr.instance, preload=[os])
    with headrace.Executor(hr.instance, preload=["absent"]) as pool:
        assert isinstance(pool.submit(int).exception(), ModuleNotFoundError)


def test_a_call_that_waits_for_an_import_says_so_and_can_be_canceled(hr):
    (hr.cwd / "slow.py").write_text(f"open({str((gate := hr.gate()).path)!r}).read()")
    with headrace.Executor(hr.instance, preload=["slow"]) as pool:
        future = pool.submit(Path.touch, hr.cwd / "ran")
        while "import slow" not in pool.job(future).why():
            time.sleep(0.1)
        pool.job(future).cancel()
        with pytest.raises(CancelledError):
            future.result()
        time.sleep(0.3)  # for its thread to notice
        gate.open()
        assert pool.submit(int).result() == 0
    assert not (hr.cwd / "ran").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_call_outlives_its_interpreter(hr, pool, number):
    future, _, interpreter = held(pool, gate := hr.gate())
    os.kill(interpreter, number)
    after = pool.submit(os.getppid)
    gate.open()
    assert future.result() == "done" and after.result() != interpreter
    assert pool.submit(os.getppid).result() not in (interpreter, hr.agent_pid(0))


def test_a_cancel_ends_one_call_and_what_it_started(hr, pool):
    def with_daemon():
        print(subprocess.Popen(["sleep", "999"], start_new_session=True).pid)
        signal.pause()

    other, _, _ = held(pool, gate := hr.gate())
    job = pool.job(pool.submit(with_daemon))
    (daemon,) = await_lines(job)
    job.cancel()
    assert job.wait().result == "CANCELED" and not psutil.pid_exists(int(daemon))
    gate.open()
    assert other.result() == "done"


def test_a_call_outlives_its_manager_and_not_its_agent(hr, pool):
    future, _, _ = held(pool, gate := hr.gate())
    kill_and_wait(hr.instance.uptime()["pid"])
    gate.open()
    assert future.result() == "done"
    future, *pids = held(pool, gate)
    kill_and_wait(hr.agent_pid(0))
    assert isinstance(future.exception(), headrace.CallError)
    for pid in pids:
        wait_for_exit(pid)
    assert pool.submit(int).result() == 0


def test_what_a_call_leaves_for_the_exit_is_done(hr, pool):
    def untidy(place):
        sys.kept = open(place / "plain", "w"), gzip.open(place / "packed", "wt")  # noqa: SIM115
        for file in sys.kept:
            file.write("text")
        sys.binary = gzip.open(place / "binary", "wb")  # noqa: SIM115
        sys.binary.write(b"bytes")
        atexit.register(print, "at exit", end="")

    future = pool.submit(untidy, hr.cwd)
    future.result()
    assert (hr.cwd / "plain").read_text() == "text"
    assert gzip.decompress((hr.cwd / "packed").read_bytes()) == b"text"
    assert gzip.decompress((hr.cwd / "binary").read_bytes()) == b"bytes"
    assert pool.job(future).output("stderr") == "at exit"


def test_map_gives_small_and_large_results_in_order(pool):
    sizes = [5000 * (n % 7 == 0) + n for n in range(150)]
    assert list(pool.map(bytes, sizes)) == list(map(bytes, sizes))
