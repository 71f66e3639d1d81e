import pytest

from headrace.errors import RefusedError
from headrace.model.job.info import info_from_row
from headrace.store.rows import row_of

GIB = 1 << 30
SUSPENDS = {"on-preempt": "suspend"}


def suspend(model, job_id):
    model.face.controls.suspend(model.face.jobs[job_id], "")
    model.settle()


def resume(model, job_id):
    model.face.controls.resume(model.face.jobs[job_id])
    model.settle()


def going(model):
    """The jobs whose tasks run, which they must do on all their nodes or on none."""
    agents = model.agents.values()
    stopped = {a.running[key].job for a in agents for key in a.suspended if key in a.running}
    going = {run.job for a in agents for key, run in a.running.items() if key not in a.suspended}
    assert not stopped & going
    return sorted(going)


def info(model, job_id):
    return info_from_row(row_of(model.job(job_id)))


def next_slice(model, seconds=10):
    model.tick(seconds - model.now % seconds + 0.001)
    model.settle()
    return going(model)


@pytest.fixture
def make_gang(make_model):
    def make(depth=2, **size):
        return make_model(scheduler={"time-slice": "10s", "slice-depth": depth}, **size)

    return make


def test_its_cores_serve_others_and_its_memory_and_gpus_do_not(make_model):
    model = make_model(cores=3, gpus=1, memory=4 * GIB, policy="easy")
    job = model.start(cores_per_task=3, gpus_per_task=1, mem=3 * GIB)
    wants_gpu, wants_memory = model.start(gpus_per_task=1), model.start(mem=2 * GIB)
    modest = model.start(mem=GIB)
    suspend(model, job)
    assert going(model) == [modest]
    assert (info(model, job).state, info(model, job).activity) == ("RUN", "suspended")
    model.cancel(job)
    model.settle()
    assert going(model) == [wants_gpu, wants_memory, modest]


def test_it_goes_on_with_the_same_cores_and_no_queued_job_takes_them_first(make_model):
    model = make_model(cores=2)
    job = model.start(cores_per_task=2)
    first, second, third = model.submit_many(3)
    suspend(model, job)
    resume(model, job)
    model.finish(first)
    assert going(model) == [second]
    model.finish(second)
    assert going(model) == [job] and info(model, job).activity is None
    model.finish(job)
    assert going(model) == [third]


def test_its_limit_and_its_charge_for_cores_pause(make_model):
    model = make_model(cores=2, gpus=1)
    job = model.start(cores_per_task=2, gpus_per_task=1, system={"duration": 100})
    model.tick(10)
    suspend(model, job)
    model.tick(500)
    model.set_duration(job, 60)
    resume(model, job)
    assert info(model, job).expiration == model.now + 50
    assert model.agents[0].durations[job] == 560
    model.tick(5)
    model.finish(job)
    assert model.job(job).current.usage.seconds == (30, 515, 515)


@pytest.mark.parametrize("asked_to_resume", [False, True])
def test_it_outlasts_a_restart(make_model, asked_to_resume):
    model = make_model(nodes=2)
    job, other = model.start(ntasks=2), model.start()
    suspend(model, job)
    if asked_to_resume:
        resume(model, job)
    model.restart()
    for agent in model.agents.values():
        agent.suspended.clear()  # as when the manager has been away for long
    model.connect_all()
    model.settle()
    assert going(model) == [other]
    model.finish(other)
    assert going(model) == [job] * asked_to_resume


def test_with_a_lost_node_it_is_retried(make_model):
    model = make_model(nodes=2)
    job = model.start(ntasks=2, system={"retry": {"count": 1}})
    suspend(model, job)
    model.new_agent(1)
    model.settle()
    assert going(model) == [job] and model.job(job).current.number == 2


def test_what_makes_no_sense_is_refused(make_model):
    model = make_model()
    job, queued = model.start(), model.start()
    with pytest.raises(RefusedError, match="only a running job"):
        suspend(model, queued)
    for each in (job, queued):
        with pytest.raises(RefusedError, match="not suspended"):
            resume(model, each)
    suspend(model, job)
    suspend(model, job)
    assert model.names(job).count("suspend") == 1
    with pytest.raises(RefusedError, match="is suspended"):
        model.face.controls.grow(model.face.jobs[job], 1, "user")


def test_a_growth_waits_until_the_job_goes_on(make_model):
    model = make_model(cores=2)
    job, other = model.start(), model.start()
    model.face.controls.grow(model.face.jobs[job], 1, "user")
    suspend(model, job)
    model.finish(other)
    assert "grow" not in model.names(job)
    resume(model, job)
    assert model.cores_by_rank(job) == {0: (0, 1)}


def test_a_malleable_job_keeps_its_size_and_borrows_no_suspended_jobs_cores(make_model):
    model = make_model(cores=4)
    rigid = model.start(cores_per_task=2)
    elastic = {"elastic": {"malleable": True, "on-resize": "tasks"}}
    malleable = model.start(ntasks="1-4", system=elastic)
    suspend(model, rigid)
    suspend(model, malleable)
    for job in (malleable, rigid):
        model.tick(60)
        resume(model, job)
    assert going(model) == [rigid, malleable] and info(model, malleable).ncores == 2
    newcomer = model.start()
    assert newcomer in going(model)


def test_preemption_suspends_as_few_as_will_do_until_the_urgent_jobs_are_done(make_model):
    model = make_model(cores=2)
    older = model.start(system=SUSPENDS)
    model.tick(1)
    newer, ordinary = model.start(system=SUSPENDS), model.start()
    urgent = model.start(urgency=20)
    assert going(model) == [older, urgent]
    second, third = model.start(urgency=20), model.start(urgency=20)
    model.finish(urgent)
    assert going(model) == [second, third] and "resume" not in model.names(newer)
    model.finish(second)
    model.finish(third)
    assert going(model) == [older, newer] and not model.job(ordinary).running


def test_nothing_is_suspended_for_a_job_that_lacks_memory(make_model):
    model = make_model(memory=4 * GIB)
    job = model.start(mem=3 * GIB, system=SUSPENDS)
    model.start(mem=2 * GIB, urgency=20)
    assert going(model) == [job] and "suspend" not in model.names(job)


@pytest.mark.parametrize("requeue", [False, True])
@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
def test_a_suspension_waits_for_the_victims_that_have_to_end(make_model, policy, requeue):
    model = make_model(cores=2, policy=policy)
    model.lingering = True
    paused = model.start(system=SUSPENDS | {"duration": 1000})
    # It is short enough to be backfilled on what it has just given up.
    ended = model.start(system={"preemptible-after": 0, "requeue": requeue, "duration": 10})
    urgent = model.start(cores_per_task=2, urgency=20)
    assert going(model) == [paused, ended]
    model.finish(ended, 143)
    assert going(model) == [urgent]


@pytest.mark.parametrize("size", [{"ntasks": 4}, {"nodes": 2}, {"nodes": 2, "mem": GIB}])
def test_two_jobs_take_turns_on_all_their_nodes(make_gang, size):
    model = make_gang(nodes=2, cores=2, memory=4 * GIB)
    first, second, third = (model.start(**size) for _ in range(3))
    assert going(model) == [first]
    assert [next_slice(model) for _ in range(4)] == [[second], [first]] * 2
    model.finish(first)
    assert going(model) == [second]
    assert [next_slice(model) for _ in range(3)] == [[third], [second], [third]]


def test_the_depth_says_how_many_take_turns(make_gang):
    model = make_gang(depth=3)
    jobs = model.submit_many(4)
    model.settle()
    turns = [job for _ in range(12) for job in next_slice(model)]
    assert sorted(turns[3:]) == sorted(jobs[:3] * 3)


@pytest.mark.parametrize(
    ("size", "takes_turns"),
    [({"mem": 2 * GIB}, True), ({"mem": 3 * GIB}, False), ({"gpus_per_task": 1}, False)],
)
def test_jobs_take_turns_only_if_they_fit_together(make_gang, size, takes_turns):
    model = make_gang(gpus=1, memory=4 * GIB)
    first, second = model.start(**size), model.start(**size)
    assert next_slice(model) == [second if takes_turns else first]
    assert ("suspend" in model.names(first)) == takes_turns


@pytest.mark.parametrize("share", [{"gpus_per_task": 0.25}, {"gpu_mem": "10G"}])
def test_jobs_take_turns_while_their_shares_of_a_gpu_fit_together(make_gang, share):
    model = make_gang(depth=3, cores=2, gpus=1, resources={"gpu-memory": "40G"})
    first, second, third = (model.start(ntasks=2, **share) for _ in range(3))
    assert [next_slice(model) for _ in range(3)] == [[second], [first], [second]]
    model.restart()
    model.connect_all()
    assert {job for _ in range(4) for job in next_slice(model)} == {first, second}
    model.cancel(first)
    assert {job for _ in range(4) for job in next_slice(model)} == {second, third}


def test_narrow_jobs_share_the_turn_that_a_wide_one_leaves(make_gang):
    model = make_gang(cores=2)
    wide, first = model.start(cores_per_task=2), model.start()
    assert next_slice(model) == [first]
    second = model.start()
    assert going(model) == [first, second]
    assert [next_slice(model) for _ in range(2)] == [[wide], [first, second]]


def test_a_job_that_is_in_nobodys_way_is_never_stopped(make_gang):
    model = make_gang(cores=2)
    jobs = model.submit_many(2)
    model.settle()
    assert next_slice(model) == jobs and model.core.timers.next_due is None


def test_a_queue_has_a_slice_of_its_own_or_none(make_model):
    queues = {"quick": {"hosts": "node0", "time-slice": "5s"}, "calm": {"time-slice": 0}}
    model = make_model(nodes=2, scheduler={"time-slice": "1h"}, queues=queues)
    quick, calm = (model.start(system={"queue": name}) for name in queues)
    later, _ = (model.start(system={"queue": name}) for name in queues)
    assert [next_slice(model, 5) for _ in range(2)] == [[calm, later], [quick, calm]]


def test_turns_go_on_after_a_restart_and_leave_out_a_job_that_was_suspended_by_hand(make_gang):
    model = make_gang()
    first, second = model.start(), model.start()
    next_slice(model)
    model.restart()
    model.connect_all()
    model.settle()
    assert [next_slice(model) for _ in range(2)] == [[first], [second]]
    suspend(model, first)
    assert next_slice(model) == [second]
    resume(model, first)
    assert going(model) == [first] and next_slice(model) == [second]


def test_more_jobs_than_the_queue_depth_get_their_first_turn_together(make_gang):
    model = make_gang(cores=5, queue_depth=2)
    jobs = model.submit_many(10)
    model.settle()
    assert [next_slice(model) for _ in range(2)] == [jobs[5:], jobs[:5]]


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_jump_of_the_clock_is_no_time_suspended(make_model, step):
    model = make_model()
    job = model.start(system={"duration": 100})
    suspend(model, job)
    model.face.clock_stepped(step)
    model.tick(step + 10)
    resume(model, job)
    assert info(model, job).suspended_seconds == pytest.approx(10, abs=0.1)
