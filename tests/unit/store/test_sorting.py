"""Sorted pages, against sorting the whole listing in Python."""

import random
from typing import get_args

import pytest

from headrace.formats import fastjson
from headrace.model.constraint import parse_constraint
from headrace.model.job.info import info_from_row
from headrace.model.job.order import Order, SortKey
from headrace.store import sorting
from headrace.store.listing import list_jobs

NOW = 2e9
VALUES = {
    "id": lambda job: job.id,
    "name": lambda job: job.name,
    "status": lambda job: job.status,
    "user": lambda job: job.userid,
    "queue": lambda job: job.queue,
    "cores": lambda job: job.ncores,
    "runtime": lambda job: job.t_run and (job.t_cleanup or NOW) - job.t_run,
    "memory": lambda job: job.peak_mem,
    "ended": lambda job: job.t_inactive,
}
FILTERS = [
    {},
    {"states": ["failed", "running"]},
    {"states": ["timeout"]},
    {"glob": ["*a*"]},
    {"queue": ["debug"], "userid": [7]},
    {"ranks": ["0"], "states": ["inactive"]},
]


@pytest.fixture
def database(make_model):
    model, chance = make_model(cores=3), random.Random(0)
    for number in range(24):
        model.tick(1)
        system = {"queue": "debug"} if number % 3 else {}
        command, userid = [chance.choice(["alpha", "beta", "zero"])], chance.choice([7, 8])
        job = model.start(command=command, userid=userid, system=system)
        if number < 17:
            model.tick(chance.randrange(4))
            model.finish(job, chance.randrange(2))
    return model.database.connection


def page_of(database, terms, order, limit=5):
    return sorting.sorted_jobs(database, parse_constraint(terms), order, limit, {}, NOW)


def expected(database, terms, key, descending):
    rows = list_jobs(database, parse_constraint(terms), 1000).rows
    jobs = sorted((info_from_row(fastjson.loads(row)) for row in rows), key=VALUES["id"])
    known = sorted((job for job in jobs if VALUES[key](job) is not None), key=VALUES[key])
    way = -1 if descending else 1
    return [job.id for job in known[::way] + [job for job in jobs if job not in known][::way]]


@pytest.mark.parametrize("most_fetched", [2, 1000], ids=["read through", "by index"])
@pytest.mark.parametrize("key", get_args(SortKey))
def test_pages_give_each_match_once_in_order(database, key, most_fetched, monkeypatch):
    monkeypatch.setattr(sorting, "MOST_FETCHED", most_fetched)
    for terms in FILTERS:
        for descending in (False, True):
            page = page_of(database, terms, Order(key, descending))
            assert not page.has_earlier
            forwards = list(page.ids)
            while page.has_later:
                page = page_of(database, terms, Order(key, descending, forwards[-1]))
                assert page.has_earlier
                forwards += page.ids
            page = page_of(database, terms, Order(key, descending, backwards=True))
            assert not page.has_later
            backwards = page.ids
            while page.has_earlier:
                page = page_of(database, terms, Order(key, descending, backwards[0], True))
                backwards = page.ids + backwards
            assert forwards == backwards == expected(database, terms, key, descending)


def test_a_large_count_is_exact_only_where_the_totals_have_it(database, monkeypatch):
    assert page_of(database, {"glob": ["*"]}, Order())[-2:] == (24, True)
    monkeypatch.setattr(sorting, "MOST_FETCHED", 4)
    assert page_of(database, {"glob": ["*"]}, Order())[-2:] == (4, False)
    assert page_of(database, {"states": ["inactive"]}, Order())[-2:] == (17, True)
    assert page_of(database, {"queue": ["debug"]}, Order())[-2:] == (16, True)


def test_a_page_after_a_job_that_is_gone_is_the_first(database):
    assert page_of(database, {}, Order("name", start=1)) == page_of(database, {}, Order("name"))
