"""Derives what workflows keep of ended jobs from the events, and mends what is stored.

These records outlive a purge, and closing a DAG or clearing a symbol is no job's event. So for the
most part the events say only what must be there, and not that nothing else may be.
"""

from collections.abc import Sequence

from headrace.core.job import Job
from headrace.core.workflow.symbols import scope_of
from headrace.core.workflow.waits import cause_of, outcome_of
from headrace.formats import fastjson
from headrace.formats.text import storable
from headrace.formats.tree import Tree
from headrace.model.job.fates import GOOD_FATES, fate_of
from headrace.store.database import Database
from headrace.store.recovery.endings import DAMAGE
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.records import MALFORMED

_SCRATCH = {
    "members": "job, dag, fate, cause",  # the ended ones; the cause is of those that did badly
    "producers": "job, scope, name, round, outcome, cause, by_repair",  # no outcome while active
}
_NOT_RERUN = "job NOT IN (SELECT original FROM reruns)"
# As `outcomes` should have them. Of a symbol's earlier rounds they may have been cleared or purged.
_OUTCOMES = f"""
SELECT -dag AS symbol, 1 AS outcome, 0 AS round, job, 1 AS count, cause FROM members
WHERE cause NOTNULL AND {_NOT_RERUN}
UNION ALL
SELECT id, outcome, producers.round, (outcome != 0) * job, count(*), min(cause)
FROM producers JOIN symbols USING (scope, name)
WHERE outcome NOTNULL AND {_NOT_RERUN}
AND (producers.round = symbols.round OR scope LIKE 'dag %' OR by_repair)
GROUP BY 1, 2, 3, 4
"""


class Workflows:
    def __init__(self, database: Database, findings: Findings, salvaged: bool, now: float) -> None:
        self._database = database
        self._findings = findings
        self._salvaged = salvaged
        self._now = now
        for table, columns in _SCRATCH.items():
            database.write(f"CREATE TEMP TABLE {table} ({columns})")

    def add(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if original := job.binding("rerun_of"):
                self._mend_rerun(original, job.id)
            if job.dag:
                self._add_member(job, job.dag)
            for dependency in job.template.plan.on_dags if not job.result else ():
                dag = job.binding("dags", {}).get(dependency.name)
                if dag and dependency.description in job.dependencies:
                    self._require_dag(dag, dependency.name, job)
            if job.binding("rounds"):
                self._add_producer(job)

    def finish(self, purged: bool) -> None:
        self._mend_dag_counts(purged)
        self._mend_symbols()
        self._mend_outcomes(purged)
        for table in _SCRATCH:
            self._database.write(f"DROP TABLE temp.{table}")

    def _mend_rerun(self, original: int, replacement: int) -> None:
        sql = """
            INSERT OR REPLACE INTO reruns SELECT job, ?2 FROM jobspecs WHERE job = ?1
            AND NOT EXISTS (SELECT 1 FROM reruns WHERE original = ?1 AND replacement = ?2)
        """
        if self._database.write(sql, (original, replacement)).rowcount:
            self._findings.add(Kind.REBUILT, "that it has been rerun", original)

    def _add_member(self, job: Job, dag: int) -> None:
        self._require_dag(dag, job.template.dag or "unknown", job)
        if job.result:
            fate = fate_of(job.result, job.cause)
            cause = None if fate in GOOD_FATES else fastjson.dumps(cause_of(job))
            self._database.write(
                "INSERT INTO members VALUES (?, ?, ?, ?)", (job.id, dag, fate, cause)
            )

    def _require_dag(self, dag: int, name: str, job: Job) -> None:
        """As closed, since nobody may be left to close it."""
        values = dag, job.userid, storable(name), job.t_submit, self._now, b"{}"
        if self._database.write(
            "INSERT OR IGNORE INTO dags VALUES (?, ?, ?, ?, ?, ?)", values
        ).rowcount:
            self._findings.add(Kind.REBUILT, f"the DAG {name}, which is now closed")

    def _add_producer(self, job: Job) -> None:
        by_repair = self._salvaged and bool(job.fatal and job.fatal.type == DAMAGE)
        for key, use in {use.key: use for use in job.template.plan.symbols}.items():
            if (made := job.binding("rounds")[key][1]) is None:
                continue
            outcome, cause = _delivered(job, use.name)
            scope = scope_of(use.is_global, job.userid, job.dag)
            self._database.write(
                "INSERT INTO producers VALUES (?, ?, ?, ?, ?, ?, ?)",
                (job.id, scope, use.name, made, outcome, fastjson.dumps(cause), by_repair),
            )

    def _mend_dag_counts(self, purged: bool) -> None:
        database = self._database
        rows = database.read(f"""
            SELECT id, name, CAST(counts AS BLOB), ifnull(derived, '{{}}') FROM dags LEFT JOIN (
                SELECT dag, json_group_object(fate, jobs) AS derived FROM (
                    SELECT dag, fate, count(*) AS jobs FROM members WHERE {_NOT_RERUN} GROUP BY 1, 2
                ) GROUP BY dag
            ) ON dag = id
        """)
        for dag, name, body, derived in rows:
            stored, counts = _counts(body), fastjson.loads(derived.encode())
            if purged and stored:
                counts = stored | {fate: max(n, stored.get(fate, 0)) for fate, n in counts.items()}
            if counts != stored:
                sql = "UPDATE dags SET counts = ? WHERE id = ?"
                database.write(sql, (fastjson.dumps(counts), dag))
                self._findings.add(Kind.REBUILT, f"the counts of the DAG {name}")

    def _mend_symbols(self) -> None:
        database = self._database
        # Before any symbol is made, which might be given the id of one that was lost.
        database.write(
            "DELETE FROM outcomes WHERE symbol > 0 AND symbol NOT IN (SELECT id FROM symbols)"
        )
        behind = database.read("""
            SELECT scope, name, max(producers.round)
            FROM producers LEFT JOIN symbols USING (scope, name)
            GROUP BY 1, 2 HAVING max(producers.round) > ifnull(max(symbols.round), -1)
        """)
        for scope, name, round in behind:
            database.write(
                "INSERT INTO symbols VALUES (NULL, ?1, ?2, ?3, 0, 1) "
                "ON CONFLICT (scope, name) DO UPDATE SET round = ?3, open = 0, produced = 1",
                (scope, name, round),
            )
            self._findings.add(Kind.REBUILT, f"the latest round of the symbol {name}")

    def _mend_outcomes(self, purged: bool) -> None:
        write, key = self._database.write, "symbol, outcome, round, job"
        wrong = write("DELETE FROM outcomes WHERE NOT json_valid(CAST(cause AS TEXT))").rowcount
        write(f"CREATE TEMP TABLE derived AS {_OUTCOMES}")
        if not purged:
            wrong += write(
                "DELETE FROM outcomes WHERE symbol < 0 AND (symbol, job) IN (SELECT symbol, job "
                "FROM outcomes WHERE symbol < 0 EXCEPT SELECT symbol, job FROM derived)"
            ).rowcount
        wrong += write(
            f"INSERT INTO outcomes SELECT * FROM derived WHERE true ON CONFLICT ({key}) "
            "DO UPDATE SET count = excluded.count WHERE count < excluded.count"
        ).rowcount
        write("DROP TABLE temp.derived")
        if wrong:
            self._findings.add(Kind.REBUILT, "how the producers of symbols, or DAGs, have ended")


def _delivered(job: Job, symbol: str) -> tuple[int | None, Tree]:
    if symbol in job.emitted:
        cause = {"upstream": job.id, "id": job.id, "name": job.name}
        return 0, cause | {"result": "COMPLETED", "end": f"emitted {symbol}"}
    return (outcome_of(job), cause_of(job)) if job.result else (None, {})


def _counts(body: bytes) -> dict[str, int] | None:
    try:
        return {fate: int(jobs) for fate, jobs in fastjson.loads(body).items() if jobs}
    except MALFORMED:
        return None
