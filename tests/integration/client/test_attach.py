"""`Executor.attach`: the future of a call that another process made."""

import concurrent.futures as futures
import subprocess
import sys

import pytest

import headrace

SUBMITTER = """
import os, pathlib, headrace

class Refusal(Exception):
    pass

def work(gate, fails):
    pathlib.Path(gate).read_text()
    if fails:
        raise Refusal("not today")
    return {"answer": 42}

executor = headrace.Executor()
print(executor.job(executor.submit(work, "%s", %s)).id, flush=True)
os._exit(0)
"""


def call_from_elsewhere(hr, gate, fails=False):
    command = [sys.executable, "-c", SUBMITTER % (gate.path, fails)]
    return subprocess.check_output(command, env=hr.env, cwd=hr.cwd, text=True).strip()


@pytest.fixture
def executor(hr):
    with headrace.Executor(hr.start("--test-cores=2").instance) as made:
        yield made
        hr.instance.cancel_all()


def test_a_result_while_the_call_runs_and_afterwards(hr, executor):
    job = call_from_elsewhere(hr, gate := hr.gate())
    future = executor.attach(job)
    dependent = executor.submit(len, future)
    assert not future.done()
    gate.open()
    assert future.result() == executor.attach(executor.job(future)).result() == {"answer": 42}
    assert dependent.result() == 1


def test_an_exception_comes_with_its_traceback(hr, executor):
    job = call_from_elsewhere(hr, gate := hr.gate(), fails=True)
    gate.open()
    error = executor.attach(job).exception()
    assert repr(error) == "Refusal('not today')"
    assert "in work" in str(error.__cause__)


def test_a_canceled_call(hr, executor):
    hr("cancel", job := call_from_elsewhere(hr, hr.gate()))
    with pytest.raises(futures.CancelledError):
        executor.attach(job).result()


def test_a_job_that_is_no_call_or_is_purged(hr, executor):
    with pytest.raises(headrace.RefusedError, match="is not a call of an Executor"):
        executor.attach(hr.sh("true"))
    future = executor.submit(int)
    future.result()
    hr("job", "purge", "--force", executor.job(future).id)
    with pytest.raises(headrace.UnknownJobError, match="its result went with it"):
        executor.attach(executor.job(future))


def test_a_call_whose_result_a_full_disk_dropped(hr, executor):
    def loses_its_result():
        import os

        os.system("headrace job memo self output_lost=full")
        os._exit(0)

    job = executor.job(executor.submit(loses_its_result))
    with pytest.raises(headrace.CallError, match="is gone: full"):
        executor.attach(job).result()


def test_a_rerun_gives_its_result_to_a_saved_id_and_to_the_calls_that_take_it(hr, executor):
    read = executor.submit((path := hr.cwd / "input").read_text)
    shown = executor.submit(repr, read)
    assert isinstance(shown.exception(), FileNotFoundError)
    first, second = executor.job(read), executor.job(shown)
    for text in ("mended", "edited"):
        path.write_text(text)
        hr.instance.rerun(first, downstream=True)
        assert executor.attach(second.id).result() == repr(text)
        assert executor.attach(first.id).result() == text

    path.unlink()
    waiting = executor.with_options(dependencies="message:go").submit(repr, read)
    (failing,) = hr.instance.rerun(first).values()
    assert not failing.wait().success
    hr("symbol", "send", "go")
    assert waiting.result() == "'edited'"  # its dependency was met by then
