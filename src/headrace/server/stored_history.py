"""Reads from the store what the core needs to answer `why`."""

from headrace.formats import fastjson
from headrace.formats.tree import Tree
from headrace.model.constraint import parse_constraint
from headrace.model.job.eventlog import Event
from headrace.model.job.info import info_from_row
from headrace.server.engine import Engine
from headrace.store.listing import list_jobs

_SAMPLE_JOBS = 20


class StoredHistory:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.job = engine.store.job
        self.rerun_of = engine.store.workflows.replacement
        self.stderr_tail = engine.store.outputs.stderr_tail
        self.output_left_out = engine.store.outputs.left_out

    def event_count(self) -> int:
        return self._engine.store.events.last_seq

    def sched_events(self, job_id: int) -> list[Event]:
        return self._engine.store.events.all_of(job_id, "sched")

    def template(self, job_id: int) -> Tree:
        return self._engine.store.jobspecs.parts(job_id).template

    def recent_runtimes(self, userid: int, name: str) -> list[float]:
        """Of the user's latest completed jobs of that name."""
        like = parse_constraint({"results": ["completed"], "userid": [userid], "name": [name]})
        page = list_jobs(self._engine.database.connection, like, _SAMPLE_JOBS, None)
        infos = (info_from_row(fastjson.loads(row)) for row in page.rows)
        return [(job.t_cleanup or 0) - (job.t_run or 0) - job.suspended_seconds for job in infos]
