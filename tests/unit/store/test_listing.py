from types import SimpleNamespace

import pytest

from headrace.formats import fastjson
from headrace.model.constraint import parse_constraint
from headrace.model.job.info import info_from_row
from headrace.model.job.states import Result
from headrace.model.job.urgency import HOLD
from headrace.store.listing import latest_ids, list_jobs

from support.model import START, USERID


def listed(model, statuses=("active", "inactive"), page_size=100, **terms):
    wanted, rows, cursor = parse_constraint({"states": list(statuses), **terms}), [], None
    while True:
        page, cursor, _ = list_jobs(model.database.connection, wanted, page_size, cursor)
        assert len(page) <= page_size
        rows += [info_from_row(fastjson.loads(row)) for row in page]
        if cursor is None:
            return rows


@pytest.fixture
def jobs(make_model):
    """A second apart: two jobs that end, two that run and four that wait."""
    model = make_model(cores=2)

    def start(**options):
        model.tick(1)
        return model.start(**options)

    completed, failed = start(), start(command=["/bin/false"])
    model.finish(failed, 1)
    model.tick(1)
    model.finish(completed)
    ids = {"completed": completed, "failed": failed, "older": start(), "newer": start()}
    ids |= {"held": start(urgency=HOLD), "first": start(userid=7)}
    ids |= {"second": start(system={"queue": "debug"}), "urgent": start(urgency=20)}
    name_of = {job_id: name for name, job_id in ids.items()}

    def names(*arguments, **terms):
        return " ".join(name_of[row.id] for row in listed(model, *arguments, **terms))

    return SimpleNamespace(model=model, names=names, **ids)


@pytest.mark.parametrize("page_size", [1, 2, 3, 4, 8, 100])
def test_pending_by_priority_then_running_and_ended_by_latest(jobs, page_size):
    order = "urgent first second held newer older completed failed"
    assert jobs.names(page_size=page_size) == order


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ({"statuses": ["running"]}, "newer older"),
        ({"statuses": ["failed", "run"]}, "newer older failed"),
        ({"statuses": ["canceled"]}, ""),
        ({"userid": [7]}, "first"),
        ({"name": ["false"]}, "failed"),
        ({"queue": ["debug", "other"]}, "second"),
        ({"statuses": ["running", "inactive"], "since": [START + 2.5]}, "newer older completed"),
    ],
)
def test_filters_select_across_pages(jobs, terms, names):
    assert jobs.names(page_size=1, **terms) == names


def test_a_job_moves_when_its_urgency_changes(jobs):
    jobs.model.set_urgency(jobs.held, 31)
    jobs.model.step()
    assert jobs.names(["pending"]) == "held urgent first second"


def test_the_latest_ids_are_the_users_own(jobs):
    connection = jobs.model.database.connection
    assert latest_ids(connection, USERID, 2, None) == [jobs.urgent, jobs.second]
    assert latest_ids(connection, USERID, 1, jobs.second) == [jobs.held]


def test_a_row_says_what_the_events_say(make_model):
    model = make_model(nodes=2, cores=2)
    job = model.start(command=["caf\udce9"], ntasks=3, system={"duration": 60, "cwd": "/data"})
    model.core.controls.add_memo(model.core.jobs[job], {"class": 2**70})
    model.tick(5)
    model.finish(job, 3)
    (row,) = listed(model, name=["caf\udce9"])
    assert (row.id, row.name, row.cwd, row.memo) == (job, "caf\udce9", "/data", {"class": 2**70})
    assert (row.ntasks, row.ncores, row.nnodes, row.nodelist) == (3, 3, 2, "node[0-1]")
    assert (row.t_run, row.t_inactive, row.expiration) == (START, START + 5, START + 60)
    assert (row.result, row.returncode, row.attempt) == (Result.FAILED, 3, 1)


@pytest.mark.parametrize("terms", [{}, {"since": [1]}, {"t_inactive": [">1"]}], ids=str)
def test_the_work_for_a_later_page_does_not_grow_with_the_history(make_model, terms):
    model, wanted = make_model(checked=False), parse_constraint({"states": ["inactive"], **terms})
    connection = model.database.connection

    def work_with(more):
        for job in model.submit_many(more, urgency=HOLD):
            model.tick(1)
            model.cancel(job)
        model.step()
        cursor, steps = list_jobs(connection, wanted, 5).cursor, []
        connection.set_progress_handler(lambda: steps.append(1), 10)
        assert len(list_jobs(connection, wanted, 5, cursor).rows) == 5
        connection.set_progress_handler(None, 0)
        return len(steps)

    assert 2 * work_with(20) > work_with(1000)
