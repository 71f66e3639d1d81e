"""What jobs use, as listings, readings and `why` show it."""

import time

import pytest

from headrace.errors import UnknownJobError

from support.using import MIB


def using(hr, seconds, mebibytes=1, cores=0.0, **options):
    environment = {"USES_MIB": str(mebibytes), "USES_CORES": str(cores)}
    return hr.sh(f"sleep {seconds}", env=environment, **options)


def test_why_remarks_on_too_much_and_too_little(simulated):
    hr = simulated.start("--test-cores=4")
    greedy = using(hr, 5, 428, mem="50M")
    idle = using(hr, 100, 20, cores=1, mem="1G", cores_per_task=2)
    fitting = using(hr, 5, 400, cores=1, mem="500M")
    assert greedy.wait().success and fitting.wait().success
    assert greedy.why().endswith("; it asked for 50M of memory and used 428M")
    assert ";" not in fitting.why() and "only" not in idle.why()
    time.sleep(70)
    assert "; it has used only 20M of its 1G of memory; it has kept its 2 cores" in idle.why()
    idle.wait()
    assert "only 20M of its 1G of memory; it kept its 2 cores only 50% busy" in idle.why()


def test_a_job_that_failed_is_not_told_that_it_needed_little(simulated):
    hr = simulated.start("--test-cores=2")
    job = hr.sh("sleep 5; false", mem="1G", cores_per_task=2)
    assert not job.wait().success and "only" not in job.why()


def test_the_peak_is_that_of_the_fullest_node(simulated):
    hr = simulated.start("--test-size=2", "--test-cores=2")
    job = using(hr, 10, 100, cores=0.5, ntasks=3)
    time.sleep(5)
    for info in (job.info(), job.wait()):
        assert info.peak_mem == 200 * MIB
        assert info.cpu_efficiency == pytest.approx(0.5, abs=0.01)
    by_rank = {reading.rank: reading.memory for reading in job.readings()}
    assert sorted(by_rank.values()) == [100 * MIB, 200 * MIB]


def test_tasks_that_a_growth_adds_to_a_node_count_with_the_others(simulated):
    hr = simulated.start("--test-cores=3")
    job = using(hr, 20, 100, cores=1, on_resize="tasks")
    time.sleep(3)
    job.grow(2, wait=True)
    time.sleep(5)
    job.shrink(2, wait=True)
    time.sleep(5)
    assert job.readings()[-1].memory == 100 * MIB
    for info in (job.info(), job.wait()):
        assert info.peak_mem == 300 * MIB
        assert info.cpu_efficiency == pytest.approx(1, abs=0.02)


def test_a_suspension_does_not_lower_the_efficiency(simulated):
    hr = simulated.start("--test-cores=1")
    job = using(hr, 20, cores=1)
    time.sleep(5)
    job.suspend()
    time.sleep(20)
    assert job.readings()[-1].cores == 0
    job.resume()
    time.sleep(10)
    for info in (job.info(), job.wait()):
        assert info.cpu_efficiency == pytest.approx(1, abs=0.02)


def test_readings_go_on_while_no_manager_runs(simulated):
    hr = simulated.start("--test-cores=1")
    job = using(hr, 30, 100, cores=1)
    time.sleep(5)
    hr.kill_manager()
    time.sleep(10)
    job.info()
    time.sleep(5)
    assert job.info().peak_mem == 100 * MIB and job.wait().success
    readings = job.readings()
    assert sum(reading.seconds for reading in readings) == pytest.approx(
        readings[-1].time - job.info().t_run, abs=0.1
    )


def test_what_a_lost_attempt_had_used_still_counts(simulated):
    hr = simulated.start("--test-cores=1")
    job = using(hr, 20, 100, cores=1, retries=1)
    time.sleep(10)
    hr.kill_agent()
    assert job.wait().success and job.info().cpu_time > 28
    assert {reading.attempt for reading in job.readings()} == {1, 2}


def test_a_short_job_has_no_readings_and_a_purge_removes_a_long_ones(simulated):
    hr = simulated.start("--test-cores=2")
    short, long = using(hr, 0.5), using(hr, 5)
    assert short.wait().peak_mem == long.wait().peak_mem == MIB
    assert long.readings() and not short.readings()
    hr.instance.purge(long)
    with pytest.raises(UnknownJobError):
        long.readings()
