import os

import pytest

from headrace.client.instance import pool_of
from headrace.client.jobspec.jobspec import Jobspec, parts_of
from headrace.client.submission import Submission, submit_all
from headrace.compat.slurm.jobs.facts import describe, find_ids, find_jobs
from headrace.providers.site import own_environment
from headrace.providers.slurm.surroundings import surroundings


@pytest.fixture
def instance(simulated):
    return simulated.start().instance


def submit(instance, copies=(None,), command="true", urgency=16):
    asked = {"comment": "hi", "last-index": copies[-1]}
    parts = parts_of(Jobspec.from_command([command], attributes={"slurm": asked}))
    submissions = (Submission(parts._replace(copy=copy), urgency) for copy in copies)
    with pool_of(instance).borrow() as connection:
        return [job for batch in submit_all(connection, submissions, print) for job in batch]


def shown(instance, text):
    return [job.id for job in find_jobs(pool_of(instance), text)]


def test_jobs_and_arrays_are_found_both_ways(simulated, instance):
    (first,), array, plain = submit(instance), submit(instance, (3, 7)), instance.submit(["true"])
    simulated.kill_manager()
    assert [shown(instance, text) for text in ("1", "2", "2_7", "3", "2_4", "9")] == [
        ["1"], ["2_3", "2_7"], ["2_7"], ["2_3"], [], [],
    ]  # fmt: skip
    infos = [instance.job(job).info() for job in (first, array[0], plain)]
    assert [(job.id, job.asked("comment")) for job in describe(pool_of(instance), infos)] == [
        ("1", "hi"), ("2_3", "hi"), (plain.id.dec, None),
    ]  # fmt: skip
    assert simulated("job", "id", "slurm:2_7").stdout.strip() == array[1].dec


def test_an_array_stays_one_across_requests(instance):
    ids = submit(instance, range(1003), urgency=0)
    assert find_ids(pool_of(instance), "1") == ids
    assert shown(instance, "1003") == ["1_1001"]


def test_a_purged_number_is_not_used_again(instance):
    instance.purge(*(info.id for info in instance.wait(submit(instance))))
    submit(instance)
    assert (shown(instance, "1"), shown(instance, "2")) == ([], ["2"])


def test_a_rerun_keeps_the_number(instance):
    (failed,) = instance.wait(submit(instance, command="false"))
    assert instance.rerun(failed.id)[failed.id] == instance.job("slurm:1")


@pytest.mark.parametrize(
    ("text", "error"),
    [("slurm:9", "no such job"), ("slurm:x", "not a job id"), ("slurm:1", "array")],
)
def test_what_names_no_single_job_is_refused(simulated, instance, text, error):
    submit(instance, (1, 2))
    assert error in simulated.refusal("job", "eventlog", text)


def test_an_array_stands_for_its_jobs_where_several_are_taken(simulated, instance):
    ids = submit(instance, (1, 2), urgency=0)
    after = simulated("submit", "--dependency=afterany:slurm:1", "true").stdout.strip()
    assert len(simulated("jobs", "-n", "slurm:1").stdout.splitlines()) == 2
    simulated("cancel", "slurm:1_1")
    assert instance.job(after).info().dependencies
    simulated("cancel", "slurm:1", status=1)  # one has ended already
    assert [(i.id, i.result) for i in instance.wait(["slurm:1"])] == [(i, "CANCELED") for i in ids]


def test_the_provider_does_not_take_us_for_slurm(monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join(["/opt/headrace/compat/slurm/bin", "/usr/bin"]))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("HEADRACE_SLURM_DEPTH", "0")
    assert (own_environment()["PATH"], surroundings()["job"]) == ("/usr/bin", None)
