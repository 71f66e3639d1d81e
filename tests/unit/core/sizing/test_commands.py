"""What a user sees of `update`, of automatic time limits and of `efficiency`."""

import json
import time

import pytest

from headrace import FormatError, Jobspec, RefusedError

from support.steps import contexts, fates, held, most_at_once, release, seq_of, submitted


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4", "--test-gpus=1")


def jobs_of(hr, *arguments):
    return list(map(hr.instance.job, hr.submit(*arguments).split()))


def listed(hr, job, fields):
    return hr("jobs", "-no", fields, job.id).stdout.split()


def test_an_updated_job_keeps_its_place_and_its_dependents_through_a_restart(hr):
    hr("queue", "stop")
    first, changed, last = jobs_of(hr, "--cc=1-3", "-c3", "true")
    dependent = hr.sh("true", dependencies=f"afterok:{changed.id}")
    hr("update", changed.id, "mem=1G", "cores-per-task=4", "gpus-per-task=0.5")
    hr.kill_manager()
    assert listed(hr, changed, "{mem} {ncores} {ngpus}") == [str(2**30), "4", "0.5"]
    assert "each slot has 1G of memory, 4 cores and 0.5 of a GPU" in changed.why()
    hr("queue", "start")
    assert fates(first, changed, last, dependent) == ["completed"] * 4
    started = seq_of(hr, "alloc")
    assert started[first.id] < started[changed.id] < started[last.id]
    assert changed.info().ncores == 4
    slot, base = (
        json.loads(hr("job", "info", *flag, changed.id, "jobspec").stdout)["resources"][0]["with"]
        for flag in ((), ("--base",))
    )
    assert [vertex["count"] for vertex in slot] == [4, 0.5, 1024]
    assert base == [{"type": "core", "count": 3}]


def test_a_job_between_attempts_takes_updates(hr):
    job = hr.sh("false", retries=1, retry_delay=100, ntasks=2)
    job.wait_event("requeue")
    job.update(retries=2, cores_per_task=2)
    assert job.info().ntasks == 2
    assert (job.wait(999).attempt, job.info().ncores) == (3, 4)


def test_jobs_are_selected_by_dag_and_name_and_only_while_they_wait(hr):
    running = hr.sh("sleep 99", name="a", dag="d", time_limit=200)
    running.wait_event("start")
    chosen = [held(hr, name="a", dag="d", time_limit=seconds) for seconds in (60, 120)]
    others = held(hr, name="b", dag="d", time_limit=60), held(hr, name="a", time_limit=60)
    assert "would update 2 jobs" in hr("update", "-n", "--dag=d", "--name=a", "mem=1G").stderr
    assert "updated 2 jobs" in hr("update", "--dag=d", "--name=a", "duration=+1m").stderr
    assert [job.info().duration for job in (running, *chosen, *others)] == [200, 120, 180, 60, 60]
    assert contexts(chosen[0], "jobspec-update") == [{"attributes.system.duration": 120}]


def test_one_refusal_leaves_all_unchanged_and_is_named(hr):
    ended = hr.sh("true")
    ended.wait()
    fits, too_wide = held(hr), held(hr, ntasks=3)
    error = hr("update", fits.id, too_wide.id, ended.id, "cores-per-task=2", status=1).stderr
    assert f"{ended.id} (the job is inactive), and {too_wide.id} (the job can never fit" in error
    assert not contexts(fits, "jobspec-update")


def test_more_jobs_than_a_slice_are_updated_while_short_ones_are_prefetched(hr):
    hr("queue", "stop")
    jobs = hr.instance.submit_many([Jobspec.from_command(["true"])] * 1200)
    hr("queue", "start")
    jobs[30].wait()
    count = hr.instance.update({"cores_per_task": 2})
    assert count > 1000
    jobs[-count].wait()
    hr.instance.cancel_all()
    assert sum(info.ncores == 2 for info in hr.instance.wait(jobs)) == count


def test_a_queue_s_rules_and_a_user_s_limits_hold_as_at_submit(simulated):
    config = (
        "[policy.jobspec.defaults.system]\nqueue = 'wide'\n[queues.wide]\n"
        "[queues.small.policy.limits]\njob-size.max.ncores = 2\nper-user.active-jobs = 2\n"
    )
    hr = simulated.start("--test-cores=4", config=config)
    jobs = [held(hr, cores_per_task=3) for _ in range(3)]
    with pytest.raises(RefusedError, match="allows 2 cores at most"):
        hr.instance.update({"queue": "small"}, jobs[:2])
    with pytest.raises(RefusedError, match="2 active jobs"):
        hr.instance.update({"queue": "small", "cores_per_task": 2}, jobs)
    assert hr.instance.update({"queue": "small", "cores_per_task": 2}, jobs[:2]) == 2
    assert [job.info().queue for job in jobs] == ["small", "small", "wide"]


@pytest.mark.parametrize(("before", "after"), [(1, 3), (4, 2), (9, 1)])
def test_a_throttle_is_changed_for_all_that_share_it(hr, before, after):
    hr("queue", "stop")
    jobs = jobs_of(hr, "--cc=1-9", f"--throttle={before}", "sleep", "5")
    hr("update", jobs[0].id, f"throttle={after}")
    jobs[0].cancel()
    hr.kill_manager()
    assert f"--throttle={after}" in jobs[-1].why()
    hr("queue", "start")
    assert fates(*jobs[1:]) == ["completed"] * 8
    assert most_at_once(hr, jobs[1:]) == after


def test_short_jobs_pass_on_no_turn_beyond_a_lowered_throttle(hr):
    jobs = jobs_of(hr, "--cc=1-120", "--throttle=3", "true")
    jobs[30].wait()
    waiting = hr.instance.update({"throttle": 1})
    assert waiting > 20 and fates(*jobs) == ["completed"] * 120
    assert most_at_once(hr, jobs[-waiting:]) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mem=8"], "give a number and a unit"),
        (["mem=auto"], "only at submit"),
        (["cores-per-task=0"], "cores-per-task must be an integer from 1"),
        (["gpus-per-task=1.5"], "a share of one GPU"),
        (["retries=nan"], "retries must be an integer from 0 to 10,000"),
        (["throttle=2"], "without --throttle"),
        (["mem=1P"], "can never fit"),
        (["colour=red"], ": colour cannot be updated; these can: duration"),
        (["--name=sh", "mem=1G"], "either the jobs' ids or"),
        (["mem"], "not of the form KEY=VALUE"),
    ],
)
def test_a_bad_update_gets_one_line(hr, words, message):
    failed = hr("update", held(hr).id, *words, status=None)
    assert failed.returncode and message in failed.stderr and failed.stderr.count("\n") == 1


def test_cores_cannot_be_given_by_the_task_where_tasks_are_counted_by_the_node(hr):
    job = held(hr, nodes=1, tasks_per_node=2)
    with pytest.raises(RefusedError, match="counts its tasks by the node"):
        job.update(cores_per_task=2)


def test_memory_holds_for_every_equivalent_request(hr):
    job = held(hr, cores_per_task=64, mem="auto", alternatives=[{"cores_per_task": 2}])
    job.update(mem="1G")
    release(job)
    assert job.wait().alternative == 1 and listed(hr, job, "{mem}") == [str(2**30)]
    with pytest.raises(FormatError, match="holds for every request"):
        hr.sh("true", mem="auto", alternatives=[{"mem": "1G"}])


def test_why_says_which_limit_was_chosen_and_from_what(hr):
    first = held(hr, "sleep 100", time_limit="auto")
    assert "for now, -t auto would choose 1d, generously, since fewer than 3" in first.why()
    release(first)
    hr.instance.wait([first, hr.sh("sleep 100"), hr.sh("sleep 10")], 999)
    usual, long = hr.sh("sleep 100", time_limit="auto"), hr.sh("sleep 500", time_limit="auto")
    assert usual.wait(999).success and long.wait(9999).success
    assert "-t auto chose 3m from 3 ended jobs named sh" in usual.why()
    assert "in attempt 3" in long.why() and "-t auto raised it to 12m" in long.why()
    assert long.info().duration == long.jobspec()["attributes"]["system"]["duration"] == 720


def test_retry_time_is_a_flag_and_a_keyword(hr):
    by_flag = submitted(hr, "-t10s", "--retries=2", "--retry-time=2", "sleep", "30")
    by_keyword = hr.sh("sleep 30", time_limit=10, retries=1, retry_time=2)
    assert [(job.wait().result, job.info().duration) for job in (by_flag, by_keyword)] == [
        ("COMPLETED", 40),
        ("TIMEOUT", 20),
    ]
    assert "above 1" in hr("submit", "--retries=1", "--retry-time=1", "true", status=1).stderr


def test_efficiency_groups_by_name_and_takes_filters(hr):
    idle = [hr.sh(f"sleep {n}", name="idle", cores_per_task=4, time_limit=900) for n in (60, 200)]
    hr.instance.wait([*idle, hr.sh("sleep 99", name="cut", time_limit=50)], 999)
    idle, cut = hr.instance.efficiency()
    assert (idle.name, idle.jobs, idle.cores, idle.suggested_cores_per_task) == ("idle", 2, 4, 1)
    assert idle.flags == "-c1 --mem=64M -t10m"
    assert (cut.ran_out, cut.time_limit, cut.suggested_time_limit) == (1, 50, 180)
    heading, line = hr("efficiency", "--name=cut").stdout.splitlines()
    assert heading.split()[:3] == ["NAME", "JOBS", "RAN-OUT"] and line.startswith("cut")


def using(hr, mebibytes, **options):
    return hr.sh("sleep 20", env={"USES_MIB": str(mebibytes)}, name="fit", **options)


def chosen_mem(job):
    assert job.wait().success
    return [size["mem"] // 2**20 for size in contexts(job, "size")]


@pytest.mark.parametrize("change", [None, "grow", "shrink"])
def test_a_peak_is_divided_among_the_slots_that_made_it(simulated, change):
    hr = simulated.start("--test-size=2", "--test-cores=4")
    for _ in range(3):
        ntasks = 1 if change == "grow" else 5
        job = using(hr, 100, ntasks=ntasks, **({"on_resize": "tasks"} if change else {}))
        time.sleep(5)
        if change:
            getattr(job, change)(4, wait=True)
        assert job.wait().peak_mem == 400 * 2**20
    assert hr.instance.efficiency()[0].max_mem_used == 100 * 2**20
    assert chosen_mem(using(hr, 100, mem="auto")) == [160]
    hr.kill_manager()
    assert chosen_mem(using(hr, 100, mem="auto")) == [160]


def test_no_attempt_gets_an_amount_that_the_job_has_been_seen_to_pass(hr):
    hr.instance.wait([using(hr, 1) for _ in range(3)], 999)
    assert chosen_mem(using(hr, 300, mem="auto")) == [64, 512]
    job = using(hr, 300, mem="50M", retries=1, retry_mem=2)
    assert job.wait().success and job.info().mem == 400 * 2**20


def test_only_a_job_whose_user_chose_its_memory_is_told_to_ask_for_more(simulated):
    hr = simulated.start("--test-size=1", config="resources.node-memory = '1G'")
    fixed, auto = using(hr, 2000, mem="50M", retries=1, retry_mem=2), using(hr, 2000, mem="auto")
    assert fixed.wait().exception.note.endswith("had asked for 1G; ask for more with --mem")
    assert contexts(fixed, "abort")[0]["note"].endswith("had asked for 50M")
    assert auto.wait().exception.type == "oom"
    assert "ask for more" not in auto.why() and "could give it no more" in auto.why()
