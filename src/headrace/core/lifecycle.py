"""Moves a job through the states of RFC 21 as far as it can go without waiting."""

from headrace.core.allocation import Allocation
from headrace.core.execution import Execution
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.formats.states import CLEANUP, DEPEND, NEW, PRIORITY, SCHED
from headrace.formats.tree import Tree
from headrace.formats.urgency import priority_of


class Lifecycle:
    def __init__(self, ledger: Ledger, allocation: Allocation, execution: Execution) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._execution = execution

    def advance(self, job: Job) -> None:
        post = self._ledger.post
        if job.state is NEW:
            post(job, "validate")
        if job.state is DEPEND and not job.dependencies:
            post(job, "depend")
        if job.state is PRIORITY:
            post(job, "priority", {"priority": priority_of(job.urgency)})
        if job.state is SCHED:
            self._allocation.enqueue(job)
        elif job.state is CLEANUP and (job.attempt is None or job.attempt.freed):
            self._allocation.withdraw(job)
            post(job, "clean")
            del self._ledger.jobs[job.id]

    def raise_exception(
        self,
        job: Job,
        kind: str,
        note: str,
        *,
        severity: int = 0,
        userid: int | None = None,
        at: float | None = None,
    ) -> None:
        context: Tree = {"type": kind, "severity": severity, "note": note}
        if userid is not None:
            context["userid"] = userid
        ending_already = job.fatal
        self._ledger.post(job, "exception", context, at)
        if severity == 0 and not ending_already:
            self._execution.terminate(job)
            self.advance(job)
