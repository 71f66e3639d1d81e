import sqlite3
from contextlib import closing

import pytest

from headrace.store import schema
from headrace.store.checksums import DamageError
from headrace.store.database import Database
from headrace.store.store import Store

from support.paths import RELEASED

TABLES = ("jobspecs", "events", "exec_events")


@pytest.mark.parametrize(
    "change",
    [
        "jobspecs SET command = replace(command, 'app', 'apt')",
        "jobspecs SET copy = 0",
        "jobspecs SET copy = 'text'",
        "jobspecs SET template = 3 - template",
        "events SET body = replace(body, x'10', x'11')",
        "events SET seq = seq + 1000",
        "exec_events SET body = replace(body, x'0b0c', x'0c0b')",
        "exec_events SET seq = seq + 1000",
        "templates SET body = replace(body, 'core', 'cord')",
        "templates SET environment = 7",
    ],
)
def test_any_changed_column_is_noticed_on_reading(make_model, change):
    model = make_model(cores=3)
    job, _ = model.start(command=["app"]), model.start(ntasks=2)
    assert Store(model.database).job(job).running
    model.database.write(f"UPDATE {change}")
    with pytest.raises(DamageError):
        Store(model.database).job(job)


def test_a_copy_of_a_damaged_job_gets_no_fresh_checksum(make_model):
    model = make_model()
    job = model.start(command=["app"])
    model.database.write("UPDATE jobspecs SET command = replace(command, 'app', 'apt')")
    with pytest.raises(DamageError):
        model.store.jobspecs.copy_job(job, job + 1)


def test_submitting_a_damaged_environment_again_restores_it(make_model):
    model = make_model(cores=2)
    first = model.start(system={"environment": {"A": "sound"}})
    model.database.write("UPDATE environments SET body = replace(body, 'sound', 'round')")
    with pytest.raises(DamageError):
        model.store.jobspecs.parts(first)
    for job in (model.start(system={"environment": {"A": "sound"}}), first):
        assert model.store.jobspecs.parts(job).environment == {"A": "sound"}


@pytest.mark.parametrize("dump", sorted(RELEASED.glob("*.sql")), ids=lambda path: path.stem)
@pytest.mark.parametrize(("latest", "covered"), [(20_000, 4), (0, 2)])
def test_the_migration_covers_active_jobs_and_the_latest(
    tmp_path, monkeypatch, dump, latest, covered
):
    with closing(sqlite3.connect(path := tmp_path / "state.db")) as connection:
        connection.executescript(dump.read_text())
    script = schema._ADD_CHECKSUMS.replace("LIMIT 20000", f"LIMIT {latest}")
    monkeypatch.setattr(schema, "_ADD_CHECKSUMS", script)
    with closing(Database(str(path))) as database:
        store = Store(database)
        assert all(store.job(job) for (job,) in database.read("SELECT id FROM jobs").fetchall())
        assert database.value("SELECT count(checksum) FROM jobspecs") == covered
        for table in TABLES:
            sql = f"SELECT count(*) FROM {table} WHERE checksum ISNULL AND job IN "
            assert not database.value(sql + "(SELECT job FROM jobspecs WHERE checksum NOTNULL)")
