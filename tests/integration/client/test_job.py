"""A `Job`, and the `Jobspec` that it comes from."""

import os
import pickle
from pathlib import Path

import pytest

import headrace
from headrace import Jobspec


def test_results_are_typed(hr):
    job = hr.sh("echo out; echo err >&2; exit 2", name="typed")
    info = job.wait()
    assert isinstance(job, headrace.Job) and isinstance(job.id, headrace.JobID)
    assert isinstance(info, headrace.JobInfo)
    assert info.state is headrace.State.INACTIVE and info.result is headrace.Result.FAILED
    assert (info.name, info.returncode, info.success, info.attempt) == ("typed", 2, False, 1)
    assert info.t_submit <= info.t_run <= info.t_cleanup <= info.t_inactive
    assert (job.output(), job.output("stderr")) == ("out\n", "err\n")
    assert {type(chunk) for chunk in job.chunks()} == {headrace.OutputChunk}
    assert {type(event) for event in job.events(log="exec")} == {headrace.Event}
    assert pickle.loads(pickle.dumps(info)) == info


def test_options_take_paths_and_a_whole_environment(hr):
    (hr.cwd / "sub").mkdir()
    options = {"cwd": Path("sub"), "output": Path("out"), "env": {"ONLY": "this"}}
    assert hr.instance.submit([Path("/usr/bin/env")], **options).wait().success
    lines = (hr.cwd / "sub/out").read_text().splitlines()
    ours = "FLUX_", "HEADRACE_", "CUDA_", "OMPI_"
    assert [v for v in lines if not v.startswith(ours)] == ["ONLY=this"]


def test_a_job_gets_the_environment_and_directory_of_the_moment(hr, monkeypatch):
    for name in ("first", "second"):
        (hr.cwd / name).mkdir()
        monkeypatch.chdir(hr.cwd / name)
        monkeypatch.setenv("MOMENT", name)
        job = hr.sh("echo $MOMENT; pwd -P")
        job.wait()
        assert job.output() == f"{name}\n{hr.cwd / name}\n"


def test_feed_takes_bytes_or_pieces(hr):
    for data in (b"a\0b", iter([b"a", b"", b"\0b"])):
        job = hr.instance.submit(["cat"])
        job.feed(data)
        assert b"".join(chunk.data for chunk in job.chunks(follow=True)) == b"a\0b"


def test_a_pending_job_can_be_changed(hr):
    job = hr.sh("true", urgency="hold")
    job.add_memo({"a": 1, "b": 2})
    job.add_memo({"b": None})
    job.update(duration=90, name="new")
    assert job.set_urgency(20) == 0
    info = job.wait()
    assert (info.memo, info.duration, info.name, info.urgency) == ({"a": 1}, 90, "new", 20)
    assert job.time_left() == 0


def test_errors_are_typed(hr):
    job = hr.sh("true", urgency="hold")
    for error, call in [
        (headrace.UnknownJobError, hr.instance.job(12345).wait),
        (headrace.FormatError, lambda: hr.instance.job("not an id")),
        (headrace.FormatError, lambda: hr.instance.submit("echo hi")),
        (headrace.FormatError, lambda: hr.instance.submit([])),
        (headrace.FormatError, lambda: hr.instance.submit(["sleep", 1])),
        (headrace.FormatError, lambda: hr.sh("true", ntasks=0)),
        (headrace.FormatError, lambda: hr.sh("true", time_limit=float("nan"))),
        (headrace.HeadraceError, lambda: hr.sh("true", env={"A=B": "c"})),
        (headrace.HeadraceError, lambda: job.add_memo({"x": float("inf")})),
        (headrace.RefusedError, lambda: hr.sh("true", nodes=2)),
        (headrace.RefusedError, job.kill),
        (headrace.RefusedError, job.resource_set),
        (TypeError, lambda: hr.sh("true", ntask=2)),
    ]:
        with pytest.raises(error):
            call()
    job.cancel("no longer needed")
    assert job.info().exception == headrace.JobException("cancel", 0, "no longer needed")
    with pytest.raises(headrace.RefusedError, match="start"):
        job.wait_event("start")
    assert hr.instance.last(None) == [job]


def test_a_jobspec_survives_a_file_and_a_submit(hr):
    jobspec = Jobspec.from_command(["echo", "é"], time_limit="90s", attributes={"user.study": 1})
    (hr.cwd / "job.json").write_text(jobspec.to_json())
    assert Jobspec.from_file("job.json") == Jobspec(jobspec.to_dict()) == jobspec
    jobspec.to_dict()["tasks"][0]["command"].append("changed")
    job = hr.instance.submit(jobspec)
    assert job.wait().duration == 90
    assert job.output() == "é\n"
    assert job.jobspec() == jobspec.to_dict()


def test_paths_that_print_alike_are_not_taken_for_each_other(tmp_path):
    for directory in ("a", "b"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "data").touch()
        (entry,) = os.scandir(tmp_path / directory)
        system = Jobspec.from_command(["cat"], input=entry).to_dict()["attributes"]["system"]
        assert system["shell"]["options"]["input"]["stdin"]["path"] == entry.path
