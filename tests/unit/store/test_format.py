import sqlite3
import stat
from contextlib import closing

import pytest

from headrace.errors import StateError
from headrace.store import schema
from headrace.store.database import Database

CURRENT = len(schema.MIGRATIONS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


def opened(path):
    return closing(Database(str(path)))


def create(path):
    with opened(path) as database:
        database.set_meta("kept", "yes")
        database.commit()


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def assert_refused_untouched(path, cause):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(StateError, match=cause) as refusal:
        Database(str(path))
    assert str(path) in str(refusal.value)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_a_new_database_is_marked_with_its_format(path):
    create(path)
    with opened(path) as database:
        assert database.value("PRAGMA user_version") == CURRENT >= 1
        assert database.value("PRAGMA application_id") == int.from_bytes(b"HdRc")


def test_commits_are_durable_and_need_no_shared_memory_file(path):
    with opened(path) as database:
        assert database.value("PRAGMA journal_mode") == "wal"
        assert database.value("PRAGMA synchronous") == 2
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
        assert modes == {"state.db": 0o600, "state.db-wal": 0o600}


def test_what_was_not_committed_is_gone_after_closing(path):
    create(path)
    with opened(path) as database:
        database.set_meta("kept", "no")
    with opened(path) as database:
        assert database.meta("kept") == "yes"


@pytest.mark.parametrize("name", ["a?mode=ro", "a#b %41", "caf\udce9"])
def test_any_file_name_will_do(tmp_path, name):
    create(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_a_newer_format_is_refused_and_left_untouched(path):
    create(path)
    run_sql(path, f"PRAGMA user_version = {CURRENT + 1}")
    assert_refused_untouched(path, f"has format {CURRENT + 1}.*upgrade Headrace")


@pytest.mark.parametrize("version", [0, CURRENT])
def test_another_programs_database_is_refused_and_left_untouched(path, version):
    run_sql(path, f"CREATE TABLE notes (text); PRAGMA user_version = {version}")
    assert_refused_untouched(path, "not a Headrace database")


def test_a_file_that_is_no_database_is_refused_and_left_untouched(path):
    path.write_bytes(b"garbage\n" * 1000)
    assert_refused_untouched(path, "not a database")


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(StateError, match=r"cannot open .*missing/state\.db"):
        Database(str(tmp_path / "missing/state.db"))


def add_table(connection):
    schema.run_script(connection, "CREATE TABLE added (n);\nINSERT INTO added VALUES (1);\n")


@pytest.mark.parametrize("existing", [True, False])
def test_a_migration_is_applied_once(path, monkeypatch, existing):
    if existing:
        create(path)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, add_table])
    for _ in range(2):
        with opened(path) as database:
            assert database.value("PRAGMA user_version") == CURRENT + 1
            assert database.value("SELECT count(*) FROM added") == 1
            assert database.meta("kept") == ("yes" if existing else None)


def test_a_failed_migration_takes_back_those_before_it_too(path, monkeypatch):
    def broken(connection):
        schema.run_script(connection, "DELETE FROM meta;\nDROP TABLE no_such_table;\n")

    create(path)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, add_table, broken])
        with pytest.raises(StateError, match="no_such_table"):
            Database(str(path))
    with opened(path) as database:
        assert database.value("PRAGMA user_version") == CURRENT
        assert database.value("SELECT 1 FROM sqlite_master WHERE name = 'added'") is None
        assert database.meta("kept") == "yes"
