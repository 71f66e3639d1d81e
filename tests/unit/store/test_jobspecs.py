from headrace.model.job.urgency import HOLD
from headrace.model.jobspec.parts import join_jobspec
from headrace.model.jobspec.updates import NAME_PATH

from support.model import jobspec


def stored(model):
    tables = ("environments", "templates", "jobspecs")
    return [model.database.value(f"SELECT count(*) FROM {table}") for table in tables]


def test_equal_environments_and_templates_are_stored_once_across_restarts(make_model):
    model = make_model()
    for number in range(3):
        model.start(command=["app", str(number)], system={"environment": {"A": "1"}})
        model.restart()
    assert stored(model) == [1, 1, 3]


def test_templates_share_an_environment_and_differ_by_it(make_model):
    model = make_model(cores=2)
    for value, ntasks in (("1", 1), ("1", 2), ("2", 1)):
        job = model.start(ntasks=ntasks, system={"environment": {"A": value}})
        assert model.store.jobspecs.parts(job).environment == {"A": value}
    assert stored(model) == [2, 3, 3]


def test_equal_jobs_share_one_template_in_memory_after_a_restart(make_model):
    model = make_model()
    first, second = model.start(), model.start()
    model.restart()
    third = model.start()
    jobs = model.core.jobs
    assert jobs[first].template is jobs[second].template is jobs[third].template


def test_a_jobspec_comes_back_as_submitted_whatever_its_bytes_and_updates(make_model):
    model = make_model()
    odd = "caf\udce9"
    options = {"command": [odd, "", "é"], "system": {"environment": {odd: odd}, "queue": odd}}
    job = model.start(urgency=HOLD, **options)
    model.update(job, {NAME_PATH: odd * 2})
    model.step()
    model.restart()
    assert join_jobspec(model.store.jobspecs.parts(job)) == jobspec(**options)
    assert model.core.jobs[job].name == odd * 2


def test_a_submit_that_was_not_committed_leaves_nothing(make_model):
    model = make_model()
    job = model.submit(system={"environment": {"A": "1"}})
    model.store.jobspecs.add_receipt("token", job)
    model.restart()
    assert stored(model) == [0, 0, 0]
    assert model.store.jobspecs.receipt("token") is None
    assert not model.store.has_job(job)


def test_a_committed_submit_is_recognised_by_its_token(make_model):
    model = make_model()
    model.store.jobspecs.add_receipt("token", job := model.submit())
    model.step()
    model.restart()
    assert model.store.jobspecs.receipt("token") == job


def test_a_restart_loads_only_active_jobs(make_model):
    model = make_model()
    model.submit_many(3)
    held = model.submit(urgency=HOLD)
    model.drain()
    assert [job.id for job in model.store.active_jobs()] == [held]
