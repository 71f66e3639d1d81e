"""State that earlier versions wrote opens whole. Each file holds the same four jobs."""

import sqlite3
from contextlib import closing

import pytest

from support.paths import RELEASED


@pytest.mark.parametrize("dump", sorted(RELEASED.glob("*.sql")), ids=lambda path: path.stem)
def test_history_is_kept_and_pending_jobs_run(hr, dump):
    hr.state.mkdir(mode=0o700)
    with closing(sqlite3.connect(hr.state / "headrace.db")) as connection:
        connection.executescript(dump.read_text())
    hr.start("--test-size=2", "--test-cores=1")
    jobs = {info.name: info for info in hr.instance.jobs(states=["active", "inactive"], user="all")}
    assert {name: info.status for name, info in jobs.items()} == {
        "done": "COMPLETED",
        "failed": "FAILED",
        "held": "SCHED",
        "behind": "DEPEND",
    }
    assert hr.instance.job(jobs["done"].id).output() == "kept\n"
    assert [held.nnodes for held in hr.instance.job(jobs["failed"].id).resource_history()] == [
        2,
        1,
        0,
    ]
    assert sum(usage.jobs for usage in hr.instance.usage()) == 2
    hr.instance.job(jobs["held"].id).set_urgency("default")
    assert hr.instance.job(jobs["behind"].id).wait().success
