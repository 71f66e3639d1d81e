"""Which nodes there are, which agent serves each, and what their reports mean.

When a node's incarnation changes, every attempt on it is written off in the same step. So a live
attempt always belongs to the node's current incarnation, and its launch is never sent to another.
"""

from collections.abc import Callable

from headrace.core.execution import Execution
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Node
from headrace.core.lifecycle import Lifecycle
from headrace.core.orders import AnyReport, Exited, Matched, Raised, Returned, Started, TookUp
from headrace.core.standby import Standby
from headrace.formats.rset import NodeShare
from headrace.sched.interface import Scheduler


class Nodes:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        standby: Standby,
        scheduler: Scheduler,
        emit: Callable[[Job, str], None],
    ) -> None:
        self._standby = standby
        self._emit = emit
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._execution = execution
        self._scheduler = scheduler
        self.known: dict[int, Node] = {}
        self.up: set[int] = set()

    def connected(self, node: Node) -> None:
        """An agent is in touch: for the first time, again, or in the place of another."""
        rank = node.whole.rank
        if node != self.known.get(rank):
            self.lost(rank, "its agent died")
            self._record(rank, node)
        self.up.add(rank)
        self._scheduler.node_up(node.whole)
        self._execution.repeat_orders(rank)
        self._standby.recall(again=True)

    def disconnected(self, rank: int) -> None:
        """Its jobs go on, but it gets no new ones until it is in touch again."""
        if rank in self.up:
            self.up.remove(rank)
            self._scheduler.node_down(rank)

    def lost(self, rank: int, cause: str) -> None:
        node = self.known.get(rank)
        if node is None or not node.incarnation:
            return
        self.disconnected(rank)
        self._record(rank, node._replace(incarnation=""))
        note = f"node failure on {_named(node.whole)}: {cause}"
        for job in self._execution.jobs_on(rank):
            self._lifecycle.fail_attempt(job, "exec", note)
            self._execution.lost(job, rank)
            self._lifecycle.advance(job)
        for job in self._standby.write_off(node.whole) if self._standby.rank == rank else ():
            self._lifecycle.fail_attempt(job, "exec", f"{note}; the job may have started there")
            self._execution.lost(job, rank)
            self._lifecycle.advance(job)

    def remove(self, rank: int) -> None:
        self.lost(rank, "it is no longer part of the instance")
        self._record(rank, None)
        self._scheduler.node_gone(rank)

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
        if isinstance(report, Started):
            self._execution.started(job, rank, report.timestamp)
        elif isinstance(report, Exited):
            self._exited(job, rank, report)
        elif isinstance(report, Raised):
            self._lifecycle.fail_attempt(job, report.kind, report.note, report.timestamp)
        elif isinstance(report, Matched) and not job.fatal:
            self._matched(job, report)
        return True

    def _exited(self, job: Job, rank: int, report: Exited) -> None:
        attempt = job.attempt
        assert attempt
        # Only the last node can tell, since until then another may still write the file.
        succeeded = len(attempt.held) == 1 and not any((report.status, *attempt.ended.values()))
        if report.missing and succeeded:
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

    def _record(self, rank: int, node: Node | None) -> None:
        self._ledger.step.nodes[rank] = node
        if node:
            self.known[rank] = node
        else:
            del self.known[rank]


def _named(node: NodeShare) -> str:
    return f"{node.host} (rank {node.rank})"
