"""`rerun --stale`, and the files of a DAG that no job makes."""

import os
from unittest import mock

import pytest

from headrace.agent.launch.account import Account

from support.steps import fates, held, release


@pytest.fixture
def hr(simulated):
    hr = simulated.start("--test-cores=4")
    for name in "ab":
        (hr.cwd / f"{name}.in").write_text(name)
    return hr


def step(hr, script, needs="", makes="", updates="", **options):
    uses = {"needs": needs, "makes": makes, "updates": updates}
    files = {use: [f"file:{path}" for path in paths.split()] for use, paths in uses.items()}
    return hr.sh(script, dag="d", **files, **options)


@pytest.fixture
def pipeline(hr):
    for name in "ab":
        step(hr, f"cat {name}.in > {name}.out", f"{name}.in", f"{name}.out", name=name)
    step(hr, "cat a.out b.out > all", "a.out b.out", "all", name="join")
    assert hr.instance.dag("d").wait().success


def redo(hr, *flags):
    """The names of the jobs that are rerun. Another try finds nothing, at once or afterwards."""
    ids = hr("rerun", "--stale", "--dag=d", *flags).stdout.split()
    assert hr.instance.preview_rerun(stale=True, dag="d") == {}
    names = [job.name for job in hr.instance.wait(ids)]
    assert "nothing is stale" in hr("rerun", "--stale", "--dag=d").stderr
    return names


def test_an_edited_input_reruns_its_reader_and_what_follows(hr, pipeline):
    assert redo(hr) == []
    (hr.cwd / "a.in").write_text("new ")
    first, second = hr.instance.preview_rerun(stale=True, dag="d").items()
    assert first[1] == f"its input {hr.cwd}/a.in has changed"
    assert second[1] == f"it needs {hr.cwd}/a.out from {first[0]}"
    assert redo(hr) == ["a", "join"]
    assert (hr.cwd / "all").read_text() == "new b"


@pytest.mark.parametrize("seconds", [0, 4e9])
def test_an_input_of_the_same_size_from_the_past_or_the_future_has_changed(hr, pipeline, seconds):
    (hr.cwd / "other").write_text("x")
    os.utime(hr.cwd / "other", (seconds, seconds))
    (hr.cwd / "other").replace(hr.cwd / "b.in")
    assert redo(hr) == ["b", "join"]


def test_a_change_of_mode_or_a_new_link_is_no_change(hr, pipeline):
    (hr.cwd / "a.in").chmod(0o400)
    os.link(hr.cwd / "b.in", hr.cwd / "copy")
    assert redo(hr) == []


def test_an_output_that_is_gone_is_made_again_from_any_directory(hr, pipeline, monkeypatch):
    (hr.cwd / "b.out").unlink()
    monkeypatch.chdir("/")
    hr.kill_manager()
    assert f"its output {hr.cwd}/b.out is gone" in hr("rerun", "-n", "--stale", "--dag=d").stderr
    assert redo(hr) == ["b", "join"]


@pytest.mark.parametrize("awaited", [False, True])
def test_an_output_that_is_rebuilt_outdates_its_readers(hr, pipeline, awaited):
    (hr.cwd / "a.in").write_text("new ")
    reruns = hr.instance.rerun(hr.instance.last(3)[-1])
    hr.instance.wait(reruns.values() if awaited else [])
    assert redo(hr) == ["join"]
    assert (hr.cwd / "all").read_text() == "new b"


def test_an_input_that_was_edited_while_its_job_ran_has_changed(hr):
    gate = hr.gate()
    job = step(hr, f"test -e out || {gate.wait}; touch out", "a.in", "out")
    job.wait_event("start")
    (hr.cwd / "a.in").write_text("edited")
    gate.open()
    job.wait()
    assert redo(hr) == ["sh"]


def test_an_input_that_was_edited_while_its_job_waited_has_not(hr):
    job = step(hr, "true", "a.in", urgency="hold")
    (hr.cwd / "a.in").write_text("edited")
    release(job)
    job.wait()
    assert redo(hr) == []


def test_declared_updates_of_a_file_outdate_no_job(hr):
    step(hr, "cat a.in > table", "a.in", "table", name="make")
    step(hr, "true", "table", name="read")
    for name in ("one", "two"):
        step(hr, f"echo {name} >> table", updates="table", name=name)
    hr.instance.drain()
    assert redo(hr) == []
    (hr.cwd / "a.in").write_text("new\n")
    assert redo(hr) == ["make", "read", "one", "two"]
    assert (hr.cwd / "table").read_text().split() == ["new", "one", "two"]


def test_a_producer_that_comes_after_its_consumer_is_warned_of_and_outdates_it(hr):
    step(hr, "true", "a.in", name="early").wait()
    with pytest.warns(UserWarning, match="takes .*/a.in as it is, and does not wait"):
        step(hr, "echo made > a.in", makes="a.in").wait()
    assert redo(hr) == ["early"]


def test_a_file_that_is_neither_there_nor_made_is_refused(hr):
    refusal = hr.refusal("submit", "--dag=d", "--needs=file:absent", "true")
    assert "there is no such file; submit its producer first" in refusal
    assert "producer first" in hr.refusal("submit", "--dag=d", "--needs=a.in", "true")


def test_a_consumer_waits_for_the_producer_of_a_file_that_exists(hr):
    producer = held(hr, dag="d", makes="file:a.in")
    consumer = step(hr, "true", "a.in")
    assert consumer.info().state == "DEPEND"
    release(producer)
    assert consumer.wait().success


def test_a_failed_job_is_stale_only_once_its_input_has_changed(hr):
    step(hr, "grep good a.in > out", "a.in", "out")
    step(hr, "true", "out").wait()
    assert "--failed reruns the 1 job that failed" in hr("rerun", "--stale", "--dag=d").stderr
    assert len(redo(hr, "--failed")) == 2
    (hr.cwd / "a.in").write_text("good")
    assert fates(*hr.instance.rerun_stale("d").values()) == ["completed"] * 2


def test_a_source_that_is_gone_gets_a_warning_and_no_rerun(hr, pipeline):
    (hr.cwd / "a.in").unlink()
    done = hr("rerun", "--stale", "--dag=d")
    assert done.stdout == "" and "a.in is gone, and no job of the DAG makes it" in done.stderr


def test_a_job_of_an_earlier_version_is_judged_by_when_it_started(hr):
    with mock.patch.object(Account, "stamps", return_value=[]):
        started = step(hr, "true", "a.in").wait().t_run
    os.utime(hr.cwd / "a.in", (started - 1, started - 1))
    assert redo(hr) == []
    os.utime(hr.cwd / "a.in", (started + 1, started + 1))
    assert redo(hr) == ["sh"]


def test_stale_needs_a_dag_that_is_known(hr):
    assert "--dag" in hr.refusal("rerun", "--stale", status=2)
    assert "no DAG named" in hr.refusal("rerun", "--stale", "--dag=absent")


def test_a_dag_that_declares_no_file_is_not_just_called_up_to_date(hr):
    hr.sh("cat a.in", dag="d", makes="a.out").wait()
    assert "no job of the DAG declares a file" in hr("rerun", "--stale", "--dag=d").stderr
