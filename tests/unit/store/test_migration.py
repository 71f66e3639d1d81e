"""A long history in format 2, made of copies of a job that the release stored."""

import json
import sqlite3
from contextlib import closing

import pytest

from headrace.model.constraint import parse_constraint
from headrace.store.database import Database
from headrace.store.listing import list_jobs
from headrace.store.recovery.repair import repair
from headrace.store.store import Store

from support.model import Model
from support.paths import RELEASED
from support.soak import scaled

JOBS = scaled(1500, 1_000_000)
_COPY = """
CREATE TEMP TABLE model AS SELECT * FROM jobs WHERE status = 'FAILED';
CREATE TEMP TABLE own AS
SELECT body, sum(json_array_length(CAST(body AS TEXT))) OVER (ORDER BY seq) AS number
FROM events WHERE job = (SELECT id FROM model);
CREATE TEMP TABLE copies AS
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT {jobs})
SELECT (SELECT max(id) FROM jobs) + 1 + n AS copy_id,
    (SELECT max(seq) FROM events) + n * (SELECT max(number) FROM own) AS first FROM numbers;
INSERT INTO events SELECT first + number, copy_id, body FROM copies CROSS JOIN own;
INSERT INTO exec_events SELECT copy_id, seq, body FROM copies CROSS JOIN exec_events
WHERE job = (SELECT id FROM model);
INSERT INTO jobspecs SELECT copy_id, template, command, copy FROM copies CROSS JOIN jobspecs
WHERE job = (SELECT id FROM model);
INSERT INTO placements SELECT place, position, copy_id FROM copies CROSS JOIN placements
WHERE job = (SELECT id FROM model);
INSERT INTO jobs SELECT copy_id, position, status, name, queue, fate, upstream, root,
    CAST(replace(CAST(row AS TEXT), id, copy_id) AS BLOB), userid, t_submit, dag, origin
FROM copies CROSS JOIN model;
UPDATE counts SET jobs = jobs + {jobs} WHERE status = 'FAILED';
UPDATE usage SET jobs = 1 + {jobs}, core_seconds = core_seconds * (1 + {jobs}),
    node_seconds = node_seconds * (1 + {jobs}), cpu_time = cpu_time * (1 + {jobs})
WHERE name = 'failed';
"""


def released_journal(connection):
    for last, job, body in connection.execute("SELECT seq, job, body FROM events ORDER BY seq"):
        run = json.loads(body)
        for seq, event in enumerate(run, last - len(run) + 1):
            yield seq, job, tuple(event)


def journal(store, after=0):
    while page := store.events.journal(after):
        yield from page
        after = page[-1][0]


def listing(connection, **terms):
    wanted, cursor = parse_constraint({"states": ["failed"], **terms}), None
    while (page := list_jobs(connection, wanted, 1000, cursor)).cursor:
        yield from page.rows
        cursor = page.cursor
    yield from page.rows


@pytest.mark.timeout(scaled(600, 7200))
def test_a_long_history_opens_whole_and_goes_on(tmp_path):
    path = tmp_path / "state.db"
    with closing(sqlite3.connect(tmp_path / "released.db")) as old:
        old.executescript((RELEASED / "format-2.sql").read_text())
        old.executescript(_COPY.format(jobs=JOBS))
        (cursor,) = old.execute("SELECT max(seq) FROM events").fetchone()
        with closing(sqlite3.connect(path)) as new:
            old.backup(new)
        with closing(Database(str(path))) as database:
            pairs = zip(journal(Store(database)), released_journal(old), strict=True)
            assert all(now == before for now, before in pairs)
            for terms in ({}, {"name": ["failed"]}, {"ranks": ["1"]}):
                sql = "SELECT row FROM jobs WHERE status = 'FAILED' ORDER BY position, id"
                pairs = zip(listing(database.connection, **terms), old.execute(sql), strict=True)
                assert sum(now == before for now, (before,) in pairs) == JOBS + 1

    with closing(Model(tmp_path, nodes=0, checked=False)) as model:
        model.new_agent(0)
        job = model.start(urgency=0)
        entries = list(journal(model.store, cursor))
        assert entries[0][0] == cursor + 1
        assert [event for _, job_id, event in entries if job_id == job] == model.events(job)
    with closing(repair(str(path))) as findings:
        assert (findings.jobs, findings.first) == (JOBS + 5, [])
