"""Replays what jobs have left in the records of workflows: reruns, DAGs, symbols and outcomes.

These records outlive a purge, and closing a DAG or clearing a symbol posts no event. So events show
what must be on record, but seldom that a record is wrong. Missing records are added.
"""

from collections import Counter, defaultdict

from headrace.core.job import Job
from headrace.core.workflow.records import SymbolRecord
from headrace.core.workflow.symbols import delivery_of, scope_of
from headrace.core.workflow.waits import cause_of
from headrace.formats import fastjson
from headrace.formats.text import storable
from headrace.model.job.fates import GOOD_FATES, fate_of
from headrace.model.jobspec.dependencies import SymbolUse
from headrace.store.checksums import DAMAGE
from headrace.store.database import Database
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.records import MALFORMED
from headrace.store.workflows import WorkflowRecords


class WorkflowReplay:
    def __init__(
        self,
        database: Database,
        records: WorkflowRecords,
        findings: Findings,
        salvaged: bool,
        now: float,
    ) -> None:
        self._database = database
        self._records = records
        self._findings = findings
        self._salvaged = salvaged
        self._now = now
        self._dag_counts: dict[int, Counter[str]] = defaultdict(Counter)
        self._dags_rebuilt: set[int] = set()
        # A symbol that the replay adds may get the id of a lost one, and must not get its outcomes.
        database.write(
            "DELETE FROM main.outcomes WHERE symbol > 0 AND symbol NOT IN (SELECT id FROM symbols)"
        )

    def add(self, job: Job) -> None:
        """Call for the newest job first, so that a rerun is known before the job it replaces."""
        if not job.bindings:
            return
        if original := job.binding("rerun_of"):
            self._require_rerun(original, job.id)
        replaced = bool(self._records.replacement(job.id))
        if job.dag:
            self._require_dag(job.dag, job.template.dag or "unknown", job)
            if job.result and not replaced:
                self._dag_counts[job.dag][fate := fate_of(job.result, job.cause)] += 1
                if fate not in GOOD_FATES:
                    self._records.add_outcome(-job.dag, 0, 1, cause_of(job))
        for awaited in job.template.plan.on_dags:
            dag = job.binding("dags", {}).get(awaited.name)
            if dag and not job.result and awaited.description in job.dependencies:
                self._require_dag(dag, awaited.name, job)
        if generations := job.binding("rounds"):
            for key, use in {use.key: use for use in job.template.plan.symbols}.items():
                if (produced := generations[key][1]) is not None:
                    self._add_producer(job, use, produced, replaced)

    def finish(self, purged: bool) -> None:
        database = self._database
        for dag, name, body in database.read("SELECT id, name, CAST(counts AS BLOB) FROM dags"):
            stored, counts = _read_counts(body), self._dag_counts[dag]
            if purged and stored:
                counts |= stored
            if counts != stored:
                sql = "UPDATE dags SET counts = ? WHERE id = ?"
                database.write(sql, (fastjson.dumps(dict(counts)), dag))
                self._findings.add(Kind.REBUILT, f"the counts of the DAG {name}")

    def _require_rerun(self, original: int, replacement: int) -> None:
        sql = "INSERT OR REPLACE INTO reruns SELECT job, ? FROM jobspecs WHERE job = ?"
        on_record = self._records.replacement(original) == replacement
        if not on_record and self._database.write(sql, (replacement, original)).rowcount:
            self._findings.add(Kind.REBUILT, "that it has been rerun", original)

    def _require_dag(self, dag: int, name: str, job: Job) -> None:
        """A lost DAG comes back closed, since nobody may be left to close it."""
        if dag in self._dags_rebuilt or not self._records.has_dag(dag):
            values = dag, job.userid, storable(name), job.t_submit, self._now, b"{}"
            number = "SELECT ifnull(max(number), 0) + 1 FROM dags WHERE name = ?3 AND userid = ?2"
            number += " AND id < ?1"
            self._database.write(
                f"INSERT OR REPLACE INTO dags VALUES (?1, ?2, ?3, ?4, ?5, ?6, ({number}))",
                values,
            )
            if dag not in self._dags_rebuilt:  # each older job only moves its opening back
                self._dags_rebuilt.add(dag)
                self._findings.add(Kind.REBUILT, f"the DAG {name}, which is now closed")

    def _add_producer(self, job: Job, use: SymbolUse, generation: int, replaced: bool) -> None:
        records, scope = self._records, scope_of(use.is_global, job.userid, job.dag)
        symbol = records.symbol(scope, use.name) or records.new_symbol(scope, use.name)
        if symbol.generation < generation:
            records.save_symbol(symbol := SymbolRecord(symbol.id, generation, produced=True))
            self._findings.add(Kind.REBUILT, f"the latest generation of the symbol {use.name}")
        # Outside a DAG, the outcomes of an earlier generation may have been cleared or purged.
        ended_by_repair = self._salvaged and job.fatal and job.fatal.type == DAMAGE
        due = generation == symbol.generation or scope.startswith("dag") or ended_by_repair
        if replaced or not due:
            return
        if job.result or use.name in job.emitted:
            records.add_outcome(symbol.id, generation, *delivery_of(job, use.name))


def _read_counts(body: bytes) -> Counter[str] | None:
    try:
        return Counter({fate: int(jobs) for fate, jobs in fastjson.loads(body).items()})
    except MALFORMED:
        return None
