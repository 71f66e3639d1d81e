"""After a purge the file shrinks, page by page or, if little is left in it, all at once."""

import pytest

from headrace.store import purge
from headrace.store.database import Database
from headrace.store.projection import Projection


@pytest.mark.parametrize(("copied_at_once", "steps"), [(0, 2), (500, 1)])
def test_free_pages_go_and_the_rest_stays(tmp_path, monkeypatch, copied_at_once, steps):
    monkeypatch.setattr(purge, "_PAGES_COPIED_AT_ONCE", copied_at_once)
    database = Database(str(tmp_path / "headrace.db"))
    database.set_meta("purged", bytes(6_000_000))
    database.set_meta("kept", kept := b"kept" * 50_000)
    database.set_meta("purged", 0)
    database.commit()
    releasing = purge.Purge(database, Projection(database)).release_space()
    assert len([database.commit() for _ in releasing]) == steps
    assert database.value("PRAGMA page_count") < 500 and database.meta("kept") == kept
    assert database.value("PRAGMA auto_vacuum") == 2  # incremental, as it was
    assert database.value("PRAGMA integrity_check") == "ok"
    database.close()
