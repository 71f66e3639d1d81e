"""`--max-fails`."""

import shlex
from collections import Counter
from unittest import mock

import pytest

from headrace import Jobspec
from headrace.client import submission
from headrace.core.workflow import failure_limits
from headrace.server.handlers import rerun

from support.steps import fates, held, release
from support.streams import exit_one


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=1")


def sweep(hr, script, *flags, copies=10):
    ids = hr.submit(f"--cc=1-{copies}", *flags, "sh", "-c", script).split()
    return list(map(hr.instance.job, ids))


def test_the_rest_of_a_sweep_is_canceled_and_why_names_the_failures(hr):
    bystander = held(hr)
    jobs = sweep(hr, "sleep 2; test {cc} = 2 || exit 7", "--max-fails=3")
    assert fates(*jobs) == ["failed", "completed", "failed", "failed"] + ["canceled"] * 6
    assert not any(job.info().t_run for job in jobs[4:])
    cause = f"--max-fails=3 was reached when {jobs[3].id} exited with code 7"
    assert f"{cause}, after {jobs[0].id} and {jobs[2].id} had" in hr("why", jobs[-1].id).stdout
    release(bystander)
    assert bystander.wait().success


def test_running_jobs_are_canceled_too(simulated):
    hr = simulated.start("--test-cores=2")
    jobs = sweep(hr, "test {cc} = 1 && sleep 999", "--max-fails=1", copies=3)
    assert fates(*jobs) == ["canceled", "failed", "canceled"]


def test_only_a_last_attempt_counts_and_a_cancel_does_not(hr):
    jobs = sweep(hr, "sleep 2; test $HEADRACE_ATTEMPT = 2", "--max-fails=1", "--retries=1")
    jobs[5].cancel()
    assert Counter(fates(*jobs)) == {"completed": 9, "canceled": 1}


def test_it_holds_under_a_throttle_and_for_bulksubmit(simulated):
    hr = simulated.start("--test-cores=4")
    done = hr(
        "bulksubmit", "--throttle=1", "--max-fails=2", "test", "{}", "=", "a", ":::", *"abacd"
    )
    jobs = map(hr.instance.job, done.stdout.split())
    assert fates(*jobs) == ["completed", "failed", "completed", "failed", "canceled"]


def test_the_count_survives_a_kill_of_the_manager(hr):
    gate = hr.gate()
    jobs = sweep(hr, f"test {{cc}} = 2 && {gate.wait}; false", "--max-fails=2", copies=4)
    jobs[1].wait_event("start")
    hr.kill_manager()
    gate.open()
    assert fates(*jobs) == ["failed", "failed", "canceled", "canceled"]


def test_no_job_starts_between_the_slices_of_the_cancel(hr):
    with mock.patch.object(failure_limits, "_CANCELS_PER_STEP", 2):
        jobs = sweep(hr, "false", "--max-fails=1")
        assert fates(*jobs) == ["failed"] + ["canceled"] * 9
    assert not any(job.info().t_run for job in jobs[1:])


def test_the_later_batches_of_a_submit_are_canceled_as_they_come(hr):
    def slowly():
        for number in range(8):
            if number == 6:
                hr.instance.drain()
            yield Jobspec.from_command(["false"])

    with (
        mock.patch.object(submission, "_BATCH_JOBS", 2),
        pytest.warns(UserWarning, match="further jobs are canceled"),
    ):
        jobs = hr.instance.submit_many(slowly(), max_fails=2)
    assert fates(*jobs) == ["failed"] * 2 + ["canceled"] * 6


def test_a_rerun_takes_the_sweep_up_again_under_the_same_limit(hr):
    jobs = sweep(hr, "sleep 2; test -e ok", "--max-fails=2")
    hr.instance.wait(jobs)
    with mock.patch.object(rerun, "_SLICE_JOBS", 3):
        again = hr.instance.rerun_failed(canceled=True).values()
    assert fates(*again) == ["failed"] * 2 + ["canceled"] * 8
    (hr.cwd / "ok").touch()
    again = hr("rerun", "--failed", "--canceled").stdout.split()
    assert fates(*map(hr.instance.job, again)) == ["completed"] * 10


def test_one_canceled_job_can_be_rerun_alone(hr):
    jobs = sweep(hr, "test {cc} != 1", "--max-fails=1", copies=3)
    hr.instance.wait(jobs)
    assert fates(*hr.instance.rerun(jobs[2]).values()) == ["completed"]


def test_a_failure_that_has_been_rerun_no_longer_counts(hr):
    jobs = sweep(hr, "test {cc} = 3 -o -e ok.{cc}", "--max-fails=2", "--urgency=hold", copies=3)
    release(jobs[0])
    jobs[0].wait()
    (hr.cwd / "ok.1").touch()
    assert fates(*hr.instance.rerun(jobs[0]).values()) == ["completed"]
    release(*jobs[1:])
    assert fates(*jobs[1:]) == ["failed", "completed"]


def test_in_a_dag_all_its_jobs_count_and_are_canceled_but_for_failure_handlers(hr):
    hr.sh("false", dag="d").wait()
    earlier = held(hr, dag="d")
    second = held(hr, "false", dag="d", makes="s", max_fails=2)
    victim, later = hr.sh("true", dag="d", needs="s"), held(hr, dag="d")
    handler = hr.sh("true", dag="d", needs="s?when=notok")
    release(second)
    assert fates(earlier, victim, later, handler) == [
        *("canceled", "knock_on", "canceled", "completed")
    ]


def test_a_stopped_dag_cancels_new_jobs_until_one_raises_its_limit(hr):
    hr.sh("false", dag="d", max_fails=1).wait()
    hr.kill_manager()
    done = hr("submit", "--dag=d", "true")
    assert "further jobs are canceled" in done.stderr
    assert fates(hr.instance.job(done.stdout.strip())) == ["canceled"]
    assert fates(hr.sh("true", dag="d", max_fails=2)) == ["completed"]


def test_a_dags_status_lists_the_failures_and_not_each_job_that_they_stopped(hr):
    first, *_ = sweep(hr, "false", "--dag=d", "--max-fails=1")
    hr.instance.drain()
    _, _, cause, stop = hr("dag", "status", "d", status=None).stdout.splitlines()
    assert str(first.id) in cause and "rerun --failed --canceled" in stop


def test_a_purged_sweep_can_be_rerun_and_still_has_its_limit(hr):
    jobs = sweep(hr, "sleep 2; false", "--max-fails=1", copies=4)
    hr.instance.wait(jobs)
    hr.instance.purge(*jobs[:2])
    assert fates(*hr.instance.rerun_failed(canceled=True).values()) == ["failed", "canceled"]


def test_it_is_refused_for_one_job_and_below_one(hr):
    assert "--cc" in hr.refusal("submit", "--max-fails=1", "true", status=2)
    with pytest.raises(TypeError, match="many jobs"):
        hr.sh("true", max_fails=1)
    assert "1 or more" in hr.refusal("submit", "--cc=1-2", "--max-fails=0", "true")


@pytest.mark.parametrize("flags", [(), ("--throttle=1",)])
def test_no_prefetched_job_starts_after_the_failure_that_stops_the_sweep(hr, flags):
    jobs = sweep(hr, "test {cc} -le 20", "--max-fails=2", *flags, copies=60)
    assert fates(*jobs) == ["completed"] * 20 + ["failed"] * 2 + ["canceled"] * 38
    assert not any(job.info().t_run for job in jobs[22:])


@pytest.mark.parametrize("crash", [False, True])
def test_prefetched_jobs_are_recalled_and_then_canceled(make_model, crash):
    model = make_model(cores=2)
    ids = model.submit_many(30, max_fails=("sweep", 1))
    while not model.agents[0].prefetched:
        exit_one(model)
    sent = [launch.job for launch in model.agents[0].prefetched]
    model.agents[0].exit(model.running()[0], 1)
    model.deliver(0)
    model.step()
    assert set(sent) <= model.core.jobs.keys() and ids[-1] not in model.core.jobs
    if crash:
        model.restart()
        model.connect_all()
    model.drain()
    assert not model.core.jobs
    assert {(model.job(job).result, model.job(job).started) for job in sent} == {
        ("CANCELED", False)
    }


def test_a_submit_that_waits_reports_the_canceled_jobs_in_one_line(hr):
    words = "submit", "--cc=1-50", "--max-fails=2", "--wait", "sh", "-c", "sleep 2; exit 7"
    *failures, last = hr(*words, status=None).stderr.splitlines()
    assert len(failures) == 2 and all(line.endswith("exited with code 7") for line in failures)
    assert last.startswith("headrace: canceled 48 jobs: --max-fails=2 was reached when ")


def test_the_status_of_a_stopped_dag_has_the_command_that_takes_it_up(hr):
    sweep(hr, "sleep 2; exit 7", "--max-fails=1", "--dag=my scan", copies=3)
    command = hr("dag", "wait", "my scan", status=1)
    words = shlex.split((command.stdout + command.stderr).split("`")[1])
    hr.sh("true", dag="my scan").wait()  # a later DAG of that name
    assert len(hr(*words[1:]).stdout.split()) == 3
