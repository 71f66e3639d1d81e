"""Short rows in `jobs`. The model also compares every row that it commits with the live job's."""

import pytest

from headrace.formats import fastjson
from headrace.model.constraint import parse_constraint
from headrace.model.job.info import ROW_FIELDS
from headrace.model.job.urgency import HOLD
from headrace.store.listing import list_jobs, rows_by_id
from headrace.store.rows import row_field
from headrace.store.user_index import has_user_index

from support.model import USERID

HERE = {"cwd": "/home/someone/study"}


def is_short(model, job):
    return model.database.value("SELECT row FROM jobs WHERE id = ?", (job,)).startswith(b'["')


@pytest.mark.parametrize(
    "size", [{}, {"cores_per_task": 2}, {"gpus_per_task": 1}, {"nodes": 2}], ids=str
)
@pytest.mark.parametrize("queue", [{}, {"queue": "débug", "duration": 60}], ids=str)
def test_an_ordinary_job_is_short_all_its_life_and_sql_finds_its_fields(make_model, size, queue):
    model = make_model(nodes=2, cores=2, gpus=1)
    job = model.submit(urgency=HOLD, system=HERE | queue, **size)
    for action in (lambda: None, lambda: model.set_urgency(job, 16), lambda: model.finish(job, 3)):
        model.tick(1.5)
        action()
        model.settle()
        assert is_short(model, job)
        row = fastjson.loads(rows_by_id(model.database.connection, [job])[job])
        for name in ("t_run", "t_cleanup", "ranks", "core_seconds", "gpu_seconds", "node_seconds"):
            found = model.database.value(f"SELECT {row_field(name)} FROM jobs")
            assert (found or 0) == (row[ROW_FIELDS.index(name)] or 0)


@pytest.mark.parametrize(
    "system", [{"project": "p"}, {"dag": "d"}, {"job": {"name": "caf\udce9"}}], ids=ascii
)
def test_each_of_many_unusual_jobs_has_a_whole_row_of_its_own(make_model, system):
    model = make_model()
    ids = model.submit_many(3, urgency=HOLD, system=HERE | system)
    model.step()
    rows = rows_by_id(model.database.connection, ids)
    assert [fastjson.loads(rows[job])[0] for job in ids] == ids
    assert not any(is_short(model, job) for job in ids)


def test_jobs_that_are_canceled_together_are_each_counted(make_model):
    model = make_model()
    ids = model.submit_many(5, urgency=HOLD, system=HERE)
    model.step()
    for job in ids[:4]:
        model.cancel(job)
    model.step()
    assert sorted(model.store.counts()) == [("", "CANCELED", 4), ("", "SCHED", 1)]
    assert model.database.value("SELECT jobs FROM usage") == 4


def test_an_ended_trivial_job_takes_at_most_700_bytes(make_model):
    model, count = make_model(cores=2, checked=False), 2000
    before = model.database.size()
    model.tick(86400)  # for ids of a usual length
    ids = model.submit_many(count, system=HERE)
    while model.face.jobs:
        model.step()
        model.agents[0].obey()
        for _ in range(16):
            for key in list(model.agents[0].running):
                model.tick(0.001234)
                model.agents[0].exit(key, 0)
        model.deliver(0)
    model.step()
    assert model.job(ids[-1]).result == "COMPLETED"
    assert (model.database.size() - before) / count <= 700


@pytest.mark.parametrize("restart", [False, True])
def test_the_index_by_user_comes_with_the_second_user(make_model, restart):
    model = make_model()
    connection = model.database.connection

    def jobs_of(userid):
        return list_jobs(connection, parse_constraint({"userid": [userid]}), 10).ids

    first = model.start(urgency=HOLD)
    assert (has_user_index(connection), jobs_of(USERID), jobs_of(7)) == (False, [first], [])
    if restart:
        model.restart()
    second = model.start(urgency=HOLD, userid=7)
    model.restart()
    third = model.start(urgency=HOLD)
    assert has_user_index(connection)
    assert (jobs_of(USERID), jobs_of(7)) == ([first, third], [second])
