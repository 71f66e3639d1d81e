"""Python calls as jobs."""

import concurrent.futures as futures
import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import cloudpickle
import pytest

import headrace

from support.harness import await_lines


@pytest.fixture(autouse=True)
def _by_value():
    """A job cannot import this file by the name that pytest gives it."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def pool(hr):
    hr.start("--test-size=1", "--test-cores=4")
    with headrace.Executor(hr.instance) as executor:
        yield executor
        hr.instance.cancel_all()


def at_gate(path, value=None):
    print("waiting")
    Path(path).read_text()
    return value


def divide(a, b):
    return a / b


def reached(job):
    assert await_lines(job) == ["waiting"]


def test_a_call_has_no_input_unless_it_is_given_some(pool, tmp_path):
    with pytest.raises(EOFError):
        pool.submit(input).result()
    (tmp_path / "in").write_text("from a file\n")
    assert pool.with_options(input=tmp_path / "in").submit(input).result() == "from a file"
    fed = pool.with_options(input="/dev/stdin").submit(input)
    pool.job(fed).feed(b"fed\n")
    assert fed.result() == "fed"


@pytest.mark.parametrize(
    ("option", "cure"), [("max_workers", "fit the instance"), ("initializer", "preload=")]
)
def test_options_of_the_standard_pools_are_refused_with_a_cure(option, cure):
    with pytest.raises(TypeError, match=cure):
        headrace.Executor(**{option: 2})


def test_a_call_returns_its_result_apart_from_what_it_prints(pool):
    def shout(word, *, times):
        print("out")
        os.system("echo child")
        return word.upper() * times

    future = pool.submit(shout, "a", times=3)
    assert isinstance(pool, futures.Executor) and isinstance(future, futures.Future)
    assert future.result() == "AAA"
    assert pool.job(future).output("stderr") == "out\nchild\n"
    assert pool.job(future).info().name == "shout"


def test_large_values_travel_and_no_file_stays(hr, pool):
    data = os.urandom(5 << 20)
    future = pool.submit(lambda: (data[::-1], os.environ["FLUX_JOB_TMPDIR"]))
    result, tmpdir = future.result()
    assert result == data[::-1]
    assert not list(Path(tmpdir).glob("*")) and not list(hr.cwd.iterdir())


def test_options_hold_for_a_variant_alone(hr, pool):
    wide = pool.with_options(cores_per_task=2, name="wide", output="log")
    first, second = wide.submit(print, "hello"), pool.submit(int)
    assert (first.result(), second.result()) == (None, 0)
    infos = [pool.job(future).info() for future in (first, second)]
    assert [(info.name, info.ncores) for info in infos] == [("wide", 2), ("int", 1)]
    assert (hr.cwd / "log").read_text() == "hello\n"


def test_a_missing_folder_is_blamed_on_the_option_that_was_given(pool):
    with pytest.warns(UserWarning, match="^output=: there is no folder"):
        future = pool.with_options(output="gone/log").submit(int)
    assert future.exception()


def test_several_tasks_give_the_first_result_or_any_exception(pool):
    def rank():
        return int(os.environ["FLUX_TASK_RANK"])

    both = pool.with_options(ntasks=2)
    assert both.submit(rank).result() == 0
    with pytest.raises(ZeroDivisionError):
        both.submit(lambda: 1 / (1 - rank())).result()


def test_the_manager_holds_the_order_of_futures_among_the_arguments(hr, pool):
    gate = hr.gate()
    early = pool.submit(int, "10")
    early.result()
    foreign = futures.Future()
    foreign.set_result(100)
    slow = pool.submit(at_gate, gate.path, 1)
    total = pool.submit(
        lambda parts, more: sum(parts) + more["x"], [slow, early], more={"x": foreign}
    )
    assert pool.job(total).info().state == "DEPEND"
    gate.open()
    assert total.result() == 111


def test_an_exception_comes_with_its_traceback_and_passes_down_a_chain(pool):
    failing = pool.submit(divide, 1, 0)
    last = pool.submit(abs, pool.submit(abs, failing))
    for future in failing, last:
        assert isinstance(future.exception(), ZeroDivisionError)
        text = "".join(traceback.format_exception(future.exception()))
        assert f"in job {pool.job(failing).id} (divide)" in text and "return a / b" in text
    assert pool.job(last).info().t_run is None
    assert isinstance(pool.submit(abs, failing).exception(), ZeroDivisionError)


def test_a_retry_gives_the_last_attempt(pool):
    flaky = pool.with_options(retries=1).submit(
        lambda: 1 / (int(os.environ["HEADRACE_ATTEMPT"]) - 1)
    )
    assert pool.submit(float, flaky).result() == flaky.result() == 1.0


class FussyError(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def fuss():
    raise FussyError(1, 2)


class Unloadable:
    def __reduce__(self):
        return divide, (1, 0)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Killed"),
        (lambda: os._exit(3), "exited with code 3"),
        (lambda: os._exit(0), "exited before its call returned"),
        (threading.Lock, "the result, of type lock, cannot be pickled"),
        (fuss, "raised FussyError.'1 and 2'., which cannot be pickled"),
        (Unloadable, "the result of .* cannot be unpickled here"),
        (lambda value=Unloadable(): 0, "the call cannot be unpickled in its job"),  # noqa: B008
    ],
)
def test_a_call_that_gives_nothing_back_says_why(pool, call, named):
    with pytest.raises(headrace.CallError, match=named):
        pool.submit(call).result()


def test_a_time_limit_is_named(pool):
    with pytest.raises(headrace.CallError, match="time limit"):
        pool.with_options(time_limit=0.2).submit(signal.pause).result()


def test_a_death_comes_with_the_last_words(pool):
    error = pool.submit(lambda: (print("oh no"), os._exit(3))).exception()
    assert error.__notes__ == ["It last printed:\noh no"]


def test_bad_calls_and_options_are_refused_at_once(hr, pool):
    for arguments, named in [
        ((abs, threading.Lock()), "the call of abs cannot be pickled"),
        ((abs, futures.Future()), "not of this instance"),
        ((len, bytes(33 << 20)), "over the limit of 32 MiB"),
    ]:
        with pytest.raises(headrace.CallError, match=named):
            pool.submit(*arguments)
    with pytest.raises(TypeError, match="not callable"):
        pool.submit(["ls"])
    with pytest.raises(TypeError, match="'max_workers' is not a job option"):
        headrace.Executor(max_workers=2)
    with pytest.raises(TypeError, match="takes an Instance"):
        headrace.Executor(4)
    with pytest.raises(headrace.FormatError, match="takes no error="):
        pool.with_options(error="log")
    with pytest.raises(ValueError, match="chunksize"):
        pool.map(abs, [1], chunksize=0)
    assert hr.instance.last() == []


def test_cancel_takes_a_pending_call_and_the_job_takes_a_running_one(hr, pool):
    running = pool.submit(at_gate, hr.gate().path)
    pending = pool.submit(abs, running)
    dependent = pool.submit(abs, pending)
    reached(pool.job(running))
    assert running.running() and not running.cancel()
    assert not pending.running() and pending.cancel() and pending.cancel()
    assert pool.job(pending).wait().result == "CANCELED"
    with pytest.raises(headrace.CallError, match=r"never ran.*canceled"):
        dependent.result()
    pool.job(running).cancel()
    assert futures.wait([running, pending]).done == {running, pending}
    assert running.cancelled()


def test_map_keeps_order_and_chunks(hr, pool):
    assert list(pool.map(pow, range(7), [2] * 9, chunksize=3)) == [n * n for n in range(7)]
    assert [job.info().name for job in hr.instance.last(None)] == ["pow"] * 3
    results = pool.map(divide, [1, 1], [1, 0])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_map_that_times_out_cancels_what_is_pending(hr, pool):
    hr.instance.set_queues(started=False)
    with pytest.raises(TimeoutError):
        list(pool.map(abs, range(3), timeout=0))
    assert [job.wait().result for job in hr.instance.last(None)] == ["CANCELED"] * 3


def test_one_thread_watches_all_and_shutdown_ends_it(hr, pool):
    gate, before = hr.gate(), threading.active_count()
    running = pool.submit(at_gate, gate.path, 5)
    waiting = [pool.submit(abs, running) for _ in range(200)]
    assert threading.active_count() == before + 1
    reached(pool.job(running))
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in waiting)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.with_options(name="late").submit(int)
    gate.open()
    pool.shutdown()
    assert running.result(timeout=0) == 5
    assert threading.active_count() == before


def test_a_callback_may_submit(pool):
    second = futures.Future()
    pool.submit(int).add_done_callback(lambda _: second.set_result(pool.submit(abs, -2)))
    assert second.result().result() == 2


def test_futures_outlast_the_manager(hr, pool):
    gate = hr.gate()
    first = pool.submit(at_gate, gate.path, -3)
    second = pool.submit(abs, first)
    reached(pool.job(first))
    hr.kill_manager()
    gate.open()
    assert second.result() == 3


def test_futures_fail_when_their_instance_is_gone(hr):
    with headrace.start() as instance:
        instance.set_queues(started=False)
        future = headrace.Executor(instance).submit(int)
    assert isinstance(future.exception(), headrace.UnreachableError)


def test_a_script_uses_its_own_modules_and_waits_at_exit(hr):
    (hr.root / "beside.py").write_text("def double(n): return 2 * n")
    (hr.root / "main.py").write_text(
        "import beside, headrace\n"
        "future = headrace.Executor().submit(beside.double, 21)\n"
        "future.add_done_callback(lambda done: print(done.result()))"
    )
    done = subprocess.run([sys.executable, hr.root / "main.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("42\n", "")


WITH_A_POOL = """
import dataclasses, multiprocessing, headrace

FACTOR = 3

@dataclasses.dataclass
class Product:
    value: int

def scale(n):
    return Product(FACTOR * n)

def in_parallel(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return pool.map(scale, [1, 2])

with headrace.Executor() as executor:
    for products in executor.map(in_parallel, ["fork", "spawn", "forkserver"]):
        print(products == [Product(3), Product(6)])
"""


def test_a_call_hands_the_scripts_functions_to_a_process_pool(hr):
    (hr.root / "main.py").write_text(WITH_A_POOL)
    done = subprocess.run([sys.executable, hr.root / "main.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True\n" * 3, "")


def test_a_result_passes_between_nodes_and_executors(hr):
    def node(*before):
        return [*before, os.environ["HEADRACE_NODE_RANK"]]

    hr.start("--test-size=2")
    with (
        headrace.Executor(hr.api(), requires="rank:0") as here,
        headrace.Executor(hr.api(), requires="rank:1") as there,
    ):
        assert there.submit(node, here.submit(node)).result() == [["0"], "1"]
