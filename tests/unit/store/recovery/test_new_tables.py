"""A table that a later format adds is salvaged and rebuilt, though recovery knows nothing of it."""

from contextlib import closing

import pytest

from headrace.store import schema
from headrace.store.store import Store

from support.damage import PAGE, History, pages_of, query, repaired, sql, zero

NEW_TABLES = """
CREATE TABLE notes (topic TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE results (job INTEGER PRIMARY KEY, result TEXT NOT NULL);
CREATE TABLE tallies (result TEXT PRIMARY KEY, jobs INTEGER NOT NULL) WITHOUT ROWID;
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Of a later format with plain data, a projection of each job, and a total."""
    project = Store.project

    def project_more(store, jobs):
        project(store, jobs)
        for job in jobs:
            if job.result:
                store.database.write("INSERT INTO results VALUES (?, ?)", (job.id, str(job.result)))
                store.database.write(
                    "INSERT INTO tallies VALUES (?, 1) "
                    "ON CONFLICT (result) DO UPDATE SET jobs = jobs + 1",
                    (str(job.result),),
                )

    migrations = [*schema.MIGRATIONS, lambda connection: schema.run_script(connection, NEW_TABLES)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", migrations)
        patch.setattr(Store, "project", project_more)
        made = History(tmp_path_factory.mktemp("history") / "original")
        with closing(made.model):
            # Of many sizes, so that some overflow their page.
            notes = [
                (f"topic {n:03}", bytes([n]) * (200 if n % 10 else n * 51)) for n in range(200)
            ]
            made.model.database.write_many("INSERT INTO notes VALUES (?, ?)", notes)
            made.model.database.commit()
            yield made


def contents(path):
    return {
        table: set(query(path, f"SELECT * FROM {table}"))
        for table in ("notes", "results", "tallies")
    }


def test_new_tables_pass_a_check(history, tmp_path):
    path = history.closed(tmp_path / "state")
    assert all(contents(path).values())
    assert repaired(path).first == []


def test_new_tables_survive_a_salvage(history, tmp_path):
    path = history.closed(tmp_path / "state")
    sound = contents(path)
    zero(path, 0, PAGE)
    findings = repaired(path)
    assert findings.kept_in and not findings.has_losses
    assert contents(path) == sound


def test_a_lost_page_costs_only_its_own_rows_and_is_reported(history, tmp_path):
    path = history.closed(tmp_path / "state")
    sound = contents(path)["notes"]
    start = pages_of(path, "notes")[2]
    ((rows_on_it,),) = query(path, f"SELECT ncell FROM dbstat WHERE pageno = {start // PAGE + 1}")
    zero(path, start, PAGE)
    assert "lost: some rows of the table notes" in map(str, repaired(path).first)
    salvaged = contents(path)["notes"]
    assert salvaged < sound and len(sound - salvaged) == rows_on_it


def test_a_lost_overflow_page_costs_only_its_own_row(history, tmp_path):
    path = history.closed(tmp_path / "state")
    sound = contents(path)["notes"]
    chains = "SELECT pageno FROM dbstat WHERE name = 'notes' AND path LIKE '%+000001'"
    (second,) = query(path, chains)[0]
    zero(path, (second - 2) * PAGE, PAGE)  # the first of its chain
    assert repaired(path).has_losses
    salvaged = contents(path)["notes"]
    assert salvaged < sound and len(sound - salvaged) == 1


@pytest.mark.parametrize("table", ["results", "tallies"])
def test_lost_pages_of_a_new_projection_lose_nothing(history, tmp_path, table):
    path = history.closed(tmp_path / "state")
    sound = contents(path)
    for start in pages_of(path, table):
        zero(path, start, PAGE)
    findings = repaired(path)
    assert findings.kept_in and not findings.has_losses
    assert contents(path) == sound


@pytest.mark.parametrize(
    ("harm", "table"),
    [
        ("DELETE FROM results", "results"),
        ("UPDATE results SET result = 'TIMEOUT'", "results"),
        ("INSERT INTO results VALUES (77, 'FAILED')", "results"),
        ("UPDATE tallies SET jobs = jobs + 1", "tallies"),
    ],
)
def test_a_new_projection_is_rebuilt_in_place(history, tmp_path, harm, table):
    path = history.closed(tmp_path / "state")
    sound = contents(path)
    sql(path, harm)
    findings = repaired(path)
    assert {(found.kind, found.text) for found in findings.first} == {
        ("rebuilt", f"rows of the table {table}")
    }
    assert contents(path) == sound


def test_a_new_total_keeps_what_was_purged(history, tmp_path):
    path = history.closed(tmp_path / "state")
    with closing(history.resume(path)) as model:
        assert model.store.purge.remove_jobs(history.ids[:30]) == 30
        model.database.write("DELETE FROM results WHERE job NOT IN (SELECT id FROM jobs)")
        model.database.commit()
    sound = contents(path)
    assert repaired(path).first == []
    assert contents(path) == sound
