import errno
import os
from contextlib import closing

import pytest

from headrace.store.database import Database
from headrace.store.reserve import FILE_NAME, Reserve

MIB = 2**20


@pytest.fixture
def database(tmp_path):
    with closing(Database(str(tmp_path / "state.db"))) as opened:
        yield opened


def reserved(database):
    return os.path.getsize(os.path.join(os.path.dirname(database.path), FILE_NAME)) // MIB


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_it_follows_the_size_of_the_database_up_to_a_limit(database):
    reserve, sizes = Reserve(database), []
    for size in (0, 3 * MIB, 20 * MIB, 0):
        database.set_meta("large", bytes(size))
        database.commit()
        database.connection.executescript("PRAGMA incremental_vacuum")
        reserve.adjust()
        sizes.append(reserved(database))
    reserve.close(keep=False)
    assert (sizes, reserved(database)) == ([2, 8, 32, 2], 0)


def test_a_quota_shows_only_by_a_failed_commit(database, monkeypatch):
    reserve = Reserve(database)
    with monkeypatch.context() as patch:
        patch.setattr(os, "posix_fallocate", failing(errno.EDQUOT))
        reserve.spend_if_full()
        assert (reserve.spent, reserved(database)) == (False, 2)
        reserve.commit_failed = True
        reserve.spend_if_full()
        assert (reserve.refill(), reserved(database)) == (False, 0)
    assert (reserve.refill(), reserved(database)) == (True, 2)
    reserve.close(keep=True)


def test_a_file_system_that_sets_no_space_aside_is_not_taken_for_full(database, monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", failing(errno.EOPNOTSUPP))
    reserve = Reserve(database)
    assert not reserve.spent
    reserve.close(keep=True)
