"""Removes ended jobs with all that belongs to them, and gives the space back.

Each method does a bounded piece of work, so that the manager can go on between the pieces.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.formats import hostlist, idset
from headrace.model.job.states import Result
from headrace.store.database import Database, json_list
from headrace.store.projection import Projection
from headrace.store.rows import row_field

PURGED = "PURGED"  # a status in `counts`

_OUTPUT_BYTES = 16 * 2**20
_ROWS = 2000
_FREE_PAGES = 1000
_PAGES_COPIED_AT_ONCE = 10_000
_AMONG = f"IN ({json_list()})"


class Purge:
    def __init__(self, database: Database, projection: Projection) -> None:
        self._database = database
        self._projection = projection

    @property
    def journal_horizon(self) -> int:
        """The number of the last purged event. The journal is complete after it."""
        return int(self._database.meta("purged_seq", 0))

    def oldest(self, limit: int, ended_before: float) -> list[tuple[float, int]]:
        """Ended jobs, the earliest first, each with the time of its end."""
        select = "SELECT position, id FROM jobs WHERE status = '{}' AND position > ?1"
        sql = " UNION ALL ".join(map(select.format, Result)) + " ORDER BY 1 DESC, 2 DESC LIMIT ?2"
        return [
            (-position, job) for position, job in self._database.read(sql, (-ended_before, limit))
        ]

    def remove_jobs(self, ids: Sequence[int]) -> int:
        """Returns how many were removed. Their output is left for `remove_output`."""
        database = self._database
        rows = database.read(
            f"SELECT id, position, ifnull(queue, ''), status, dag, {row_field('ranks')}, "
            f"{row_field('nodelist')} FROM jobs WHERE id {_AMONG} AND fate NOTNULL",
            (str(list(ids)),),
        ).fetchall()
        if not rows:
            return 0
        chosen = (str([row[0] for row in rows]),)
        self._remember_limits(chosen, max(row[0] for row in rows))
        self._remove_projections(rows)
        templates = database.read(
            f"SELECT DISTINCT template FROM jobspecs WHERE job {_AMONG}", chosen
        )
        template_ids = [key for (key,) in templates]
        database.write(
            f"INSERT INTO purged_output SELECT DISTINCT job FROM output WHERE job {_AMONG}", chosen
        )
        for table in ("events", "exec_events", "sched_events", "jobspecs", "waitable", "numbers"):
            database.write(f"DELETE FROM {table} WHERE job {_AMONG}", chosen)
        database.write(f"DELETE FROM params WHERE job {_AMONG}", chosen)
        database.write(f"DELETE FROM readings WHERE job {_AMONG}", chosen)
        database.write(f"DELETE FROM reruns WHERE original {_AMONG}", chosen)
        database.write(f"DELETE FROM failure_counts WHERE purged_with {_AMONG}", chosen)
        database.write(f"DELETE FROM jobs WHERE id {_AMONG}", chosen)
        self._remove_unused_templates(template_ids)
        return len(rows)

    def remove_output(self) -> bool:
        """Returns whether more is left."""
        database, ids, size = self._database, [], 0
        chunks = database.read(
            "SELECT id, length(data) FROM purged_output CROSS JOIN output USING (job) LIMIT ?",
            (_ROWS,),
        ).fetchall()
        for chunk_id, length in chunks:
            ids.append(chunk_id)
            if (size := size + length) > _OUTPUT_BYTES:
                break
        if ids:
            database.write(f"DELETE FROM output WHERE id {_AMONG}", (str(ids),))
            database.write(
                "DELETE FROM purged_output WHERE job IN (SELECT job FROM purged_output LIMIT ?) "
                "AND NOT EXISTS (SELECT 1 FROM output WHERE output.job = purged_output.job)",
                (_ROWS,),
            )
        return bool(ids)

    def remove_empty_dags(self) -> bool:
        """Removes closed DAGs with no jobs, and their symbols. Returns whether more may be left."""
        database = self._database
        empty = database.read(
            "SELECT id FROM dags WHERE t_closed NOTNULL AND "
            "NOT EXISTS (SELECT 1 FROM jobs WHERE dag = dags.id) LIMIT 100"
        ).fetchall()
        for (dag_id,) in empty:
            scope = f"dag {dag_id}"
            symbols = "SELECT id FROM symbols WHERE scope = ?"
            database.write(f"DELETE FROM outcomes WHERE symbol IN ({symbols})", (scope,))
            database.write("DELETE FROM outcomes WHERE symbol = ?", (-dag_id,))
            database.write("DELETE FROM symbols WHERE scope = ?", (scope,))
            database.write("DELETE FROM failure_counts WHERE name = ?", (scope,))
            database.write("DELETE FROM dags WHERE id = ?", (dag_id,))
        return bool(empty)

    def remove_past_generations(self, in_use: Callable[[str, str], bool]) -> Iterator[None]:
        """Removes the outcomes of symbols' earlier generations, once their jobs are purged.

        Only a rerun of those jobs needed them. A symbol's latest generation always stays.
        `in_use` says, of a scope and a name, whether an active job has that symbol.
        """
        key = 0, 0, 0, 0
        while rows := self._database.read(
            "SELECT symbol, outcome, outcomes.round, job, outcomes.round < symbols.round "
            "AND scope NOT LIKE 'dag%' AND NOT EXISTS (SELECT 1 FROM jobs "
            "WHERE jobs.id = json_extract(CAST(cause AS TEXT), '$.upstream')), scope, name "
            "FROM outcomes CROSS JOIN symbols ON symbols.id = symbol "
            "WHERE (symbol, outcome, outcomes.round, job) > (?, ?, ?, ?) "
            "ORDER BY 1, 2, 3, 4 LIMIT ?",
            (*key, _ROWS),
        ).fetchall():
            self._database.write_many(
                "DELETE FROM outcomes WHERE symbol = ? AND outcome = ? AND round = ? AND job = ?",
                [row[:4] for row in rows if row[4] and not in_use(*row[5:])],
            )
            key = rows[-1][:4]
            yield

    def release_space(self) -> Iterator[None]:
        """Shortens the file. Commit whenever it yields."""
        database = self._database
        free = database.value("PRAGMA freelist_count")
        # Giving back one page searches all that are free, so it is quicker to copy a small rest.
        if database.value("PRAGMA page_count") - free <= _PAGES_COPIED_AT_ONCE < free:
            database.vacuum_wanted = True
            yield
        while free := database.value("PRAGMA freelist_count"):
            for _ in range(min(free, _FREE_PAGES)):
                # Some versions of the sqlite3 module free only one page a call, whatever is asked.
                database.write("PRAGMA incremental_vacuum(1)").close()
            yield

    def _remember_limits(self, chosen: tuple[str], last_id: int) -> None:
        """Notes the highest purged id and event number, so that neither is used again."""
        database = self._database
        last_seq = database.value(f"SELECT max(seq) FROM events WHERE job {_AMONG}", chosen)
        database.set_meta("purged_seq", max(last_seq, self.journal_horizon))
        database.set_meta("purged_id", max(last_id, database.meta("purged_id", 0)))

    def _remove_projections(self, rows: list[Any]) -> None:
        counts: Counter[tuple[str, str]] = Counter()
        places: dict[tuple[str, str], list[int]] = {}
        placements = []
        for job_id, position, queue, status, _, ranks, hosts in rows:
            counts[queue, status] -= 1
            counts[queue, PURGED] += 1
            if ranks and (ranks, hosts) not in places:
                nodes = zip(idset.parse(ranks), hostlist.parse(hosts), strict=True)
                places[ranks, hosts] = [self._projection.place(*node) for node in nodes]
            placements += [(place, position, job_id) for place in places.get((ranks, hosts), ())]
        self._projection.count(counts)
        sql = "DELETE FROM placements WHERE place = ? AND position = ? AND job = ?"
        self._database.write_many(sql, placements)

    def _remove_unused_templates(self, keys: list[int]) -> None:
        database, chosen = self._database, (str(keys),)
        sql = (
            f"SELECT DISTINCT environment FROM templates WHERE id {_AMONG} AND environment NOTNULL"
        )
        environments = [key for (key,) in database.read(sql, chosen)]
        database.write(
            f"DELETE FROM templates WHERE id {_AMONG} AND "
            "NOT EXISTS (SELECT 1 FROM jobspecs WHERE template = templates.id)",
            chosen,
        )
        sql = f"SELECT DISTINCT base FROM environments WHERE id {_AMONG} AND base NOTNULL"
        bases = [key for (key,) in database.read(sql, (str(environments),))]
        for candidates in (environments, bases):
            database.write(
                f"DELETE FROM environments WHERE id {_AMONG} AND "
                "NOT EXISTS (SELECT 1 FROM templates WHERE environment = environments.id) AND "
                "NOT EXISTS (SELECT 1 FROM environments AS more WHERE more.base = environments.id)",
                (str(candidates),),
            )


def count_older(connection: sqlite3.Connection, time: float) -> int:
    """How many jobs had ended by then."""
    sql = "SELECT count(*) FROM jobs WHERE status IN (?, ?, ?, ?) AND position > ?"
    return int(connection.execute(sql, (*map(str, Result), -time)).fetchone()[0])
