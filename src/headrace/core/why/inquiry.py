"""What an answer to `why` is worked out from."""

from typing import NamedTuple, Protocol

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event


class History(Protocol):
    """Stored facts, which the driver supplies since the core reads no database."""

    def job(self, job_id: int) -> Job | None: ...
    def rerun_of(self, job_id: int) -> int | None: ...
    def stderr_tail(self, job_id: int, attempt: int) -> bytes: ...
    def output_left_out(self, job_id: int) -> int: ...
    def template(self, job_id: int) -> Tree: ...
    def recent_runtimes(self, userid: int, name: str) -> list[float]: ...
    def sched_events(self, job_id: int) -> list[Event]: ...
    def event_count(self) -> int: ...


class Inquiry(NamedTuple):
    core: Core
    history: History
    now: float
    instance_runs: bool


def named(job: Job) -> str:
    return f"{JobID(job.id)} ({job.name})"
