"""Sizing on real processes, where no cgroup and no setting enforces memory."""

import json
import sys

from support.steps import contexts, submitted

MIB = 2**20
_HOLD = (
    "import os, sys, time; data = bytearray(int(sys.argv[1]) << 20); "
    "time.sleep(60 if os.environ['HEADRACE_ATTEMPT'] in sys.argv[2:] else 0)"
)


def holding(mebibytes, *attempts_that_linger):
    return sys.executable, "-c", _HOLD, str(mebibytes), *map(str, attempts_that_linger)


def test_an_auto_job_is_held_to_its_amount_and_tried_again_larger(hr):
    hr.submit("--cc=1-3", "--wait", "--mem=auto", "--job-name=fit", "true")
    job = submitted(hr, "--mem=auto", "--job-name=fit", *holding(100, 1))
    info = job.wait()
    assert (info.success, info.attempt) == (True, 2)
    first, second = (size["mem"] for size in contexts(job, "size"))
    assert first < 100 * MIB < second == 2 * first
    assert f"--mem=auto raised it to {second // MIB}M after it ran out" in job.why()
    assert hr("jobs", "-no", "{mem}", job.id).stdout.split() == [str(second)]


def test_an_auto_job_with_piped_input_ends_as_one_that_ran_out(hr):
    hr.submit("--cc=1-3", "--wait", "--mem=auto", "--job-name=fit", "true")
    run = "run", "--mem=auto", "--job-name=fit", "sh", "-c", 'cat; "$@"', "sh"
    failed = hr(*run, *holding(100, 1), input="typed\n", status=143)
    assert "failed (oom)" in failed.stderr and "its piped input is gone" in failed.stderr
    (job,) = hr.instance.last()
    assert (job.info().attempt, hr.instance.efficiency()[0].ran_out) == (1, 1)
    assert "piped input" in job.why() and "no more" not in job.why()
    assert "piped" not in hr(*run, "false", input="typed\n", status=1).stderr
    assert "piped" not in hr.instance.last()[0].why()


def test_retry_mem_holds_a_job_to_its_request_too(hr):
    job = submitted(hr, "--mem=50M", "--retries=1", "--retry-mem=4", *holding(100, 1))
    assert job.wait().success
    assert "each slot has 200M of memory, and was submitted with 50M" in job.why()


def test_efficiency_sets_what_was_asked_for_against_what_was_used(hr):
    flags = "--cc=1-3", "--wait", "--mem=1G", "-t1h", "--job-name=fit"
    hr.submit(*flags, *holding(100))
    hr("run", "--job-name=broken", "false", status=1)
    (row,) = json.loads(hr("efficiency", "--json").stdout)["efficiency"]
    assert (row["name"], row["jobs"], row["mem"], row["time_limit"]) == ("fit", 3, 2**30, 3600)
    assert 100 * MIB < row["mem_used"] <= row["max_mem_used"] < row["suggested_mem"] < 256 * MIB
    assert hr("efficiency", "-n").stdout.rstrip().endswith(row["flags"])

    auto = submitted(hr, "--mem=auto", "-t", "auto", "--job-name=fit", "true")
    auto.wait()
    (size,) = contexts(auto, "size")
    assert (size["mem"], size["duration"]) == (row["suggested_mem"], row["suggested_time_limit"])
