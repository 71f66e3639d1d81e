"""The field `output` names the file that the agent really wrote."""

from pathlib import Path

import pytest

from headrace import Executor

TAGS = "{{id}}.{{jobid.dec}}.{{name}}.{{attempt.3}}.{{node.name}}.{{node.broker_rank}}.{{task.id}}"
TAGS += ".{{node.cores}}.{{node.ncores}}.{{node.gpus}}.{{nnodes}}.{{size}}"


@pytest.mark.parametrize("language", ["C.UTF-8", "C"])
def test_tags_are_filled_in_as_in_the_jobs_own_locale(hr, language):
    hr.start("--test-size=2")
    flags = "--wait", "-N2", "-n2", "--retries=1", f"--env=LANG={language}", "--env=-LC_*"
    script = "echo task $FLUX_TASK_RANK; test $HEADRACE_ATTEMPT = 2"
    job = hr.submit(*flags, "--output=./" + TAGS + "{{literal.id}}", "sh", "-c", script)
    path = hr.info(job)["output"]
    assert Path(path).read_text() == "task 0\n"
    assert f"{path}: task 0" in hr("logs", "--label-io", job).stdout.splitlines()


def test_a_new_name_gives_a_new_file(hr):
    job = hr.sh("echo hello", cwd=hr.cwd, output="{{name}}.out", urgency="hold")
    hr("update", job.id, "name=first")
    job.set_urgency("default")
    assert job.wait(details=True).output == str(hr.cwd / "first.out")


def test_the_files_of_batch_jobs_and_slurm_arrays(hr):
    (hr.cwd / "array.sh").write_text("#!/bin/sh\n#SBATCH -a 3-4 -o %A_%2a.%j.%x\necho hello\n")
    hr("batch", "--wait", "array.sh")
    hr("batch", "--wait", "-n1", "--wrap", "echo hello")
    jobs = hr.instance.jobs(states="inactive", details=True)
    assert [Path(job.output).read_text() for job in jobs] == ["hello\n"] * 3
    assert {job.cc for job in jobs} == {3, 4, None}


def test_failures_are_grouped_by_what_went_to_their_files(hr):
    script = "echo result; echo cannot read /data/{cc} >&2; exit 1"
    hr("submit", "--wait", "--cc=1-3", "--output={cc}.out", "sh", "-c", script, status=1)
    hr("submit", "--wait", "--cc=4-5", "-l", "--output={cc}.out", "sh", "-c", script, status=1)
    assert [(len(c.jobs), c.message) for c in hr.instance.failures()] == [(5, "cannot read <path>")]


def test_an_error_in_the_file_of_stdout_is_read_from_its_node(hr):
    flags = "--wait", "--cc=1-4", "--output={cc}.out", "--error={cc}.err"
    hr("submit", *flags, "sh", "-c", "echo ERROR: cell {cc} is empty; exit 1", status=1)
    (hr.cwd / "4.out").unlink()
    assert [(len(c.jobs), c.message) for c in hr.instance.failures()] == [
        (3, "ERROR: cell <n> is empty"),
        (1, None),
    ]


def test_a_call_has_no_command_to_show(hr):
    with Executor(hr.instance, output=hr.cwd / "{{id}}.out") as executor:
        future = executor.submit(print, "hello")
        future.result()
    info = future.job.info()
    assert info.command is None and Path(info.output).read_text() == "hello\n"
    assert "it is `" not in hr("why", info.id).stdout
