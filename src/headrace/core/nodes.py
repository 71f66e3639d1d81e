"""Which nodes there are, which agent serves each, and what their reports mean.

When a node's incarnation changes, every attempt on it is written off in the same step. So a live
attempt always belongs to the node's current incarnation, and its launch is never sent to another.
"""

from collections.abc import Callable

from headrace.core.execution import Execution, about, live_ranks
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Node
from headrace.core.lifecycle import Lifecycle
from headrace.core.orders import (
    AnyReport,
    Exited,
    FirstExit,
    Matched,
    Raised,
    Report,
    Returned,
    ScriptEnded,
    Started,
    Stuck,
    TookUp,
)
from headrace.core.roster import Roster
from headrace.core.standby import Standby
from headrace.formats import duration
from headrace.formats.jobid import JobID
from headrace.formats.rset import NodeShare


class Nodes:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        standby: Standby,
        roster: Roster,
        emit: Callable[[Job, str], None],
    ) -> None:
        self._standby = standby
        self._emit = emit
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._execution = execution
        self._roster = roster
        self.known = roster.known
        self.up = roster.up

    def connected(self, node: Node) -> None:
        """An agent is in touch: for the first time, again, or in the place of another."""
        rank = node.whole.rank
        known = self.known.get(rank)
        if known is None or (known.whole, known.incarnation) != (node.whole, node.incarnation):
            self.lost(rank, "its agent died")
            self._roster.record(rank, node)
        self._roster.set_up(rank, True)
        self._execution.repeat_orders(rank)
        self._standby.recall(again=True)

    def disconnected(self, rank: int) -> None:
        """Its jobs go on, but it gets no new ones until it is in touch again."""
        self._roster.set_up(rank, False)

    def lost(self, rank: int, cause: str) -> None:
        node = self.known.get(rank)
        if node is None or not node.incarnation:
            return
        self.disconnected(rank)
        self._roster.record(rank, node._replace(incarnation=""))
        note = f"node failure on {_named(node.whole)}: {cause}"
        for job in self._execution.jobs_on(rank):
            if rank not in job.current.ended:  # or only its epilog is lost
                self._lifecycle.fail_attempt(job, "exec", note)
            self._execution.lost(job, rank)
            self._lifecycle.advance(job)
        for job in self._standby.write_off(node.whole) if self._standby.rank == rank else ():
            self._lifecycle.fail_attempt(job, "exec", f"{note}; the job may have started there")
            self._execution.lost(job, rank)
            self._lifecycle.advance(job)

    def remove(self, rank: int, cause: str = "it is no longer part of the instance") -> None:
        self.lost(rank, cause)
        self._roster.record(rank, None)

    def report(self, rank: int, report: AnyReport) -> bool:
        """Returns whether the report was about a live attempt."""
        if isinstance(report, Returned):
            if rank == self._standby.rank:
                self._standby.returned(report.token)
            return False
        if isinstance(report, TookUp):
            self._standby.took_up(self.known[rank].whole, report)
            return False
        job = self._execution.live_job(rank, report.job, report.attempt)
        if job is None:
            return False
        if isinstance(report, ScriptEnded):
            self._script_ended(job, rank, report)
        elif rank not in job.current.ended:
            self._about_tasks(job, rank, report)
        return True

    def watch_exit_timeout(self, job: Job) -> None:
        attempt, seconds = job.current, job.template.exit_timeout
        if attempt.first_exit is None or seconds is None:
            return

        def expire() -> None:
            if job.attempt is attempt and live_ranks(job):
                note = f"its other tasks ran on for the exit-timeout of {duration.encode(seconds)}"
                self._lifecycle.fail_attempt(job, "exec", note + " after the first had ended")

        self._ledger.timers.at(attempt.first_exit + seconds, expire)

    def _about_tasks(self, job: Job, rank: int, report: Report) -> None:
        if isinstance(report, Started):
            self._execution.started(job, rank, report.timestamp, report.port)
        elif isinstance(report, Exited):
            self._exited(job, rank, report)
        elif isinstance(report, FirstExit):
            if job.current.first_exit is None:
                self._ledger.post_exec(
                    job, "shell.task-exit", about(job.current, rank), report.timestamp
                )
                self.watch_exit_timeout(job)
        elif isinstance(report, Raised):
            if report.status and not (job.fatal or job.current.failure):
                context = about(job.current, rank) | {"status": report.status}
                self._ledger.post_exec(job, "shell.fault", context, report.timestamp)
            self._lifecycle.fail_attempt(job, report.kind, report.note, report.timestamp)
        elif isinstance(report, Matched) and not job.fatal:
            self._matched(job, report)
        elif isinstance(report, Stuck):
            self._drain(rank, job, f"processes of job {JobID(job.id)} outlive SIGKILL")

    def _script_ended(self, job: Job, rank: int, report: ScriptEnded) -> None:
        attempt, is_epilog = job.current, report.kind == "epilog"
        if is_epilog != (rank in attempt.ended) or (not is_epilog and rank in attempt.prepared):
            return  # a repeat
        if report.status:
            self._drain(rank, job, f"the {report.kind} of job {JobID(job.id)} {report.note}")
        if is_epilog:
            self._execution.epilog_ended(job, rank, report)
            self._lifecycle.advance(job)
            return
        if report.status:
            note = f"the prolog on {_named(self.known[rank].whole)} {report.note}"
            self._lifecycle.fail_attempt(job, "prolog", note, report.timestamp)
        self._execution.prolog_ended(job, rank, report)

    def _drain(self, rank: int, job: Job, reason: str) -> None:
        if rank not in self._roster.drains:
            self._roster.drain(rank, reason, job.id)

    def _exited(self, job: Job, rank: int, report: Exited) -> None:
        attempt = job.current
        # Only the last node can tell, since until then another may still write the file.
        last = bool(report.missing) and live_ranks(job) == [rank]
        if last and not any((report.status, *attempt.ended.values())):
            note = f"it was to make {report.missing}, which is not there"
            self._lifecycle.fail_attempt(job, "missing-file", note, report.timestamp)
        self._standby.note_exit(job, report.timestamp)
        self._execution.exited(job, rank, report)
        self._lifecycle.advance(job)

    def _matched(self, job: Job, report: Matched) -> None:
        rule = job.template.output_rules[report.rule]
        note = f"it printed: {report.line}"
        if rule.action == "emit":
            self._emit(job, rule.symbol)
        elif rule.action == "retry":
            self._lifecycle.fail_attempt(job, "output", note, report.timestamp)
        else:
            self._lifecycle.raise_exception(job, "output", note, at=report.timestamp)


def _named(node: NodeShare) -> str:
    return f"{node.host} (rank {node.rank})"
