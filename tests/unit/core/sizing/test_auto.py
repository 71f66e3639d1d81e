"""`--mem=auto`, `-t auto`, `--retry-mem` and `--retry-time`, stepped by hand."""

import pytest

from headrace.errors import RefusedError
from headrace.model.job.states import Result
from headrace.model.jobspec.updates import MEM_PATH, NAME_PATH, QUEUE_PATH

MIB, GIB = 2**20, 2**30
AUTO_MEM, AUTO_TIME = {"auto": ["mem"]}, {"auto": ["duration"]}


@pytest.fixture
def model(make_model):
    return make_model(cores=8, memory=16 * GIB)


def launch_of(model, job_id):
    (launch,) = (a.running[job_id] for a in model.agents.values() if job_id in a.running)
    return launch


def succeed(model, job_id, peak, seconds=0):
    model.tick(seconds)
    model.agents[0].exit(job_id, peak_mem=peak)
    model.settle()


def run_out(model, job_id, kind="oom"):
    model.agents[0].fail(job_id, kind, "it ran out")
    model.agents[0].exit(job_id, 137)
    model.settle()


def teach(model, peak=GIB, seconds=10, **options):
    for _ in range(3):
        succeed(model, model.start(**options), peak, seconds)


def test_later_jobs_of_one_submit_get_what_the_first_have_shown(model):
    ids = model.submit_many(2000, system=AUTO_MEM)
    model.settle()
    assert [launch_of(model, job_id).memory for job_id in model.running()] == [4 * GIB] * 4
    for job_id in ids[:3]:
        succeed(model, job_id, 700 * MIB)
    assert model.running() == ids[3:10]
    assert launch_of(model, ids[9]).memory == model.core.jobs[ids[-1]].shape.memory == GIB
    assert [e.context for e in model.events(ids[9], "size")] == [{"mem": GIB, "runs": 3}]
    assert not model.events(ids[-1], "size")


def test_a_choice_that_stands_counts_the_jobs_that_have_confirmed_it(model):
    ids = model.submit_many(30, system=AUTO_MEM, cores_per_task=8)
    model.settle()
    for job_id in ids[:8]:
        succeed(model, job_id, MIB)
    assert model.events(ids[8], "size")[0].context == {"mem": 64 * MIB, "runs": 8}


def test_history_is_that_of_the_user_and_name_and_outlasts_a_restart(model):
    teach(model, 700 * MIB)
    held = model.submit(system=AUTO_MEM, urgency=0)
    model.step()
    model.restart()
    model.connect_all()
    model.set_urgency(held, 16)
    others = model.start(system=AUTO_MEM, command=["other"]), model.start(system=AUTO_MEM, userid=7)
    assert [launch_of(model, key).memory for key in (held, *others)] == [GIB, 4 * GIB, 4 * GIB]


def test_a_peak_is_shared_among_the_slots_on_its_node(model):
    teach(model, 4 * 700 * MIB, ntasks=4)
    assert launch_of(model, model.start(system=AUTO_MEM, ntasks=2)).memory == 2 * GIB


def test_a_job_that_takes_a_whole_node_gets_all_its_memory(model):
    teach(model, 700 * MIB)
    assert launch_of(model, model.start(system=AUTO_MEM, nodes=1)).memory == 16 * GIB


def test_a_job_submitted_before_any_node_is_sized_for_the_one_that_comes(make_model):
    model = make_model(nodes=0, memory=GIB)
    model.core.scheduler.expect(grows=False, outlasts_nodes=True)
    job_id = model.start(system=AUTO_MEM)
    model.new_agent(0, cores=4)
    model.settle()
    assert launch_of(model, job_id).memory == GIB // 2


def test_jobs_that_failed_for_another_cause_teach_nothing(model):
    for _ in range(3):
        model.finish(model.start(), code=1)
    assert launch_of(model, model.start(system=AUTO_MEM)).memory == 4 * GIB


@pytest.mark.parametrize(("ntasks", "amounts"), [(1, [4, 8, 16]), (2, [8, 16])])
def test_it_is_tried_again_larger_up_to_what_a_node_has(model, ntasks, amounts):
    job_id, given = model.start(system=AUTO_MEM, ntasks=ntasks), []
    while model.running():
        given.append(launch_of(model, job_id).memory // GIB)
        run_out(model, job_id)
        model.restart()
        model.connect_all()
        model.settle()
    job = model.job(job_id)
    assert (given, job.fatal.type, job.current.tries) == (amounts, "oom", 1)


def test_running_out_leaves_the_retries_for_other_failures(model):
    job_id = model.start(system=AUTO_MEM | {"retry": {"count": 1}})
    run_out(model, job_id)
    model.finish(job_id, code=1)
    assert (launch_of(model, job_id).attempt, launch_of(model, job_id).memory) == (3, 8 * GIB)
    model.finish(job_id, code=1)
    assert model.job(job_id).result is Result.FAILED


def test_a_time_limit_is_learned_and_raised_up_to_the_queue_s(make_model):
    rules = {"limits": {"duration": "1h"}, "jobspec": {"defaults": {"system": {"duration": "9m"}}}}
    model = make_model(rules=rules)
    first = model.start(system=AUTO_TIME)
    assert launch_of(model, first).duration == 3600
    succeed(model, first, 0, 500)
    teach(model, seconds=500)
    job_id, limits = model.start(system=AUTO_TIME), []
    while model.running():
        limits.append(launch_of(model, job_id).duration)
        run_out(model, job_id, "timeout")
    assert (limits, model.job(job_id).result) == ([900, 1800, 3600], Result.TIMEOUT)


def test_a_generous_limit_does_not_keep_a_job_off_nodes_that_end(make_model):
    model = make_model(nodes=0)
    model.new_agent(0, group="lent")
    model.core.set_allocation_end("lent", model.now + 600)
    job_id = model.start(system=AUTO_TIME)
    assert model.running() == [job_id]


def test_an_update_ends_the_choosing_and_a_new_name_or_queue_changes_it(make_model):
    queues = {"long": {}, "short": {"policy": {"limits": {"duration": "5m"}}}}
    model = make_model(cores=8, memory=16 * GIB, queues=queues)
    teach(model, 700 * MIB, command=["known"], system={"queue": "long"})
    system = {"auto": ["mem", "duration"], "queue": "long"}
    ids = fixed, renamed, moved = model.submit_many(3, system=system)
    model.update(fixed, {MEM_PATH: 3 * GIB})
    model.update(renamed, {NAME_PATH: "known"})
    model.update(moved, {QUEUE_PATH: "short"})
    model.settle()
    given = [(launch_of(model, key).memory // GIB, launch_of(model, key).duration) for key in ids]
    assert given == [(3, 86400), (1, 60), (4, 300)]
    run_out(model, fixed)
    assert model.job(fixed).result is Result.FAILED


def test_a_rerun_is_sized_anew(model):
    job_id = model.start(system=AUTO_MEM)
    model.finish(job_id, code=1)
    teach(model, 700 * MIB)
    rerun = model.rerun(job_id)[job_id]
    model.settle()
    assert launch_of(model, rerun).memory == GIB


def test_a_factor_raises_only_what_ran_out_and_uses_a_retry(model):
    retry = {"count": 3, "codes": "1", "mem": 1.5, "time": 3}
    job_id, given = model.start(mem="2G", system={"retry": retry, "duration": 10}), []
    for kind in ("oom", "timeout", None, "oom"):
        given.append((launch_of(model, job_id).memory // GIB, launch_of(model, job_id).duration))
        run_out(model, job_id, kind) if kind else model.finish(job_id, code=1)
    assert given == [(2, 10), (3, 10), (3, 30), (3, 30)]
    assert model.job(job_id).fatal.type == "oom"


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"retry": {"count": 1, "mem": 2}}, "--retry-mem needs --mem and --retries"),
        ({"retry": {"time": 2}, "duration": 9}, "--retry-time needs --retries"),
        ({"retry": {"count": 1, "time": 2}}, "--retry-time needs a time limit"),
        (AUTO_TIME | {"timing": {"finish-by": 2e9}}, "not -t auto"),
    ],
)
def test_what_could_have_no_effect_is_refused(model, system, message):
    with pytest.raises(RefusedError, match=message):
        model.submit(system=system)
