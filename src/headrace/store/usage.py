"""Accounting. Each job is charged to the day (UTC) on which it ends, and a purge leaves that."""

import sqlite3
from collections.abc import Iterable
from operator import add
from typing import TypeVar

from headrace.core.job import Job
from headrace.formats.text import storable
from headrace.model.job.states import Result
from headrace.store.database import Database
from headrace.store.rows import row_field

Key = int | str
Amounts = tuple[
    float, ...
]  # jobs, then core-, GPU-, node- and CPU-seconds, and the epilogs' core-seconds
Charge = tuple[float, tuple[Key, ...], Amounts]  # when jobs ended, their `keys_of`, and their use
Group = TypeVar("Group")

GROUPS = ("user", "name", "queue", "dag")

_DAY_SECONDS = 86400
_AMOUNTS = ("jobs", "core_seconds", "gpu_seconds", "node_seconds", "cpu_time", "epilog_seconds")
_CHARGE = f"""
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (day, userid, name, queue, dag) DO UPDATE SET
{", ".join(f"{name} = {name} + excluded.{name}" for name in _AMOUNTS)}
"""


def keys_of(job: Job) -> tuple[Key, ...]:
    """In the order of GROUPS."""
    return job.userid, storable(job.name), storable(job.queue or ""), job.template.dag or ""


def amounts_of(job: Job, now: float = 0.0) -> Amounts:
    if (attempt := job.attempt) is None:
        return 1, 0, 0, 0, 0, 0
    return (
        1,
        *attempt.usage.seconds_by(now),
        attempt.usage.cpu_time or 0,
        attempt.usage.epilog_seconds,
    )


def accumulate(totals: dict[Group, Amounts], rows: Iterable[tuple[Group, Amounts]]) -> None:
    for key, amounts in rows:
        totals[key] = tuple(map(add, totals[key], amounts)) if key in totals else amounts


def charge(database: Database, ended: Iterable[Charge]) -> None:
    charges: dict[tuple[float, tuple[Key, ...]], list[Amounts]] = {}
    for time, keys, amounts in ended:
        charges.setdefault((time // _DAY_SECONDS, keys), []).append(amounts)
    totals = [
        (int(day), *keys, *map(sum, zip(*each, strict=True)))
        for (day, keys), each in charges.items()
    ]
    database.write_many(_CHARGE, totals)


def ended_usage(connection: sqlite3.Connection, by: str, since: float) -> dict[Key, Amounts]:
    """Of the jobs that ended after `since`, and of purged ones that ended on its day."""
    column, day = "userid" if by == "user" else by, since // _DAY_SECONDS
    sums = ", ".join(f"total({name})" for name in _AMOUNTS)
    sql = f"SELECT {column}, {sums} FROM usage WHERE day >= ? GROUP BY 1"
    totals = {key: tuple(amounts) for key, *amounts in connection.execute(sql, (day,))}

    key = row_field("dag") if by == "dag" else column
    sums = ", ".join(f"-total({row_field(name)})" for name in _AMOUNTS[1:])
    too_early = connection.execute(
        f"SELECT ifnull({key}, ''), -count(*), {sums} FROM jobs INDEXED BY jobs_by_status "
        "WHERE status IN (?, ?, ?, ?) AND position BETWEEN ? AND ? GROUP BY 1",
        (*map(str, Result), -since, -day * _DAY_SECONDS),
    )
    accumulate(totals, ((key, tuple(amounts)) for key, *amounts in too_early))
    return {key: amounts for key, amounts in totals.items() if amounts[0] > 0}
