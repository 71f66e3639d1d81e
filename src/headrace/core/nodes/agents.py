"""Which agent serves each node, and what its reports mean.

`connected`, `disconnected` and `lost` follow the agent, and `report` passes each of its reports on.
An incarnation is one run of an agent. When a node's incarnation changes, every attempt on it is
written off in the same step. So a live attempt always belongs to the current incarnation, and its
launch is never sent to another.
"""

from collections.abc import Callable, Iterator, Sequence

from headrace.core.elastic.resizing import Resizing
from headrace.core.execution.attempts import Execution
from headrace.core.execution.dispatch import about, script_has_ended
from headrace.core.execution.prefetch import Prefetch
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Node
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes.allocation_ends import AllocationEnds
from headrace.core.nodes.registry import NodeRegistry
from headrace.formats import duration
from headrace.formats.duration import to_microseconds
from headrace.formats.jobid import JobID
from headrace.model.job import exec_events
from headrace.model.job.outcome import ONLY_SENT_AHEAD, describe_end
from headrace.model.job.readings import Reading
from headrace.model.job.shard import EPILOG
from headrace.model.orders import (
    AnyReport,
    Exited,
    FirstExit,
    Matched,
    Measured,
    PrefetchStarted,
    Raised,
    Report,
    Returned,
    ScriptEnded,
    Stalled,
    Started,
    Stuck,
)
from headrace.model.resources.rset import NodeShare


class Nodes:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        prefetch: Prefetch,
        registry: NodeRegistry,
        resizing: Resizing,
        ends: AllocationEnds,
        emit: Callable[[Job, str], None],
    ) -> None:
        self._prefetch = prefetch
        self._ends = ends
        self._emit = emit
        self._resizing = resizing
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._execution = execution
        self._registry = registry
        self.known = registry.known
        self.up = registry.up

    def connected(self, node: Node) -> None:
        """An agent is in touch: for the first time, again, or in the place of another."""
        rank = node.whole.rank
        known, gpus, node = self.known.get(rank), node.gpus, node._replace(gpus=())
        if known is None or (known.whole, known.incarnation) != (node.whole, node.incarnation):
            self.lost(rank, "its agent died")
            self._registry.gpus.note(rank, gpus)
            self._registry.record(rank, node)
        else:  # an earlier version has not stored its GPUs
            self._registry.gpus.note(rank, gpus)
            self.known[rank] = known._replace(numa=node.numa)
        self._registry.set_up(rank, True)
        self._execution.repeat_orders(rank)
        self._prefetch.recall_from(rank, again=True)

    def disconnected(self, rank: int) -> None:
        """Its jobs go on, but it gets no new ones until it is in touch again."""
        self._registry.set_up(rank, False)

    def lost(self, rank: int, cause: str, for_good: bool = False) -> None:
        node = self.known.get(rank)
        if node is None or not node.incarnation:
            return
        self.disconnected(rank)
        self._registry.record(rank, node._replace(incarnation=""))
        note = f"node failure on {_named(node.whole)}: {cause}"
        end = self._registry.ends.get(node.group, 0.0)
        with_allocation = node.is_lent and (for_good or 0 < end <= self._ledger.now)

        def fail(job: Job, note: str) -> None:
            if with_allocation:
                self._ends.cut_off(job, node.group)
            else:
                self._lifecycle.fail_attempt(job, "exec", note)

        for job in self._execution.jobs_on(rank):
            self._prefetch.drop_holder(job)
            attempt = job.current
            shards = attempt.shards_on(rank)
            if any(shard.phase is EPILOG for shard in shards):
                self._drain(job, rank, f"the epilog of job {JobID(job.id)} was cut off: {cause}")
            # A job that was only running its epilog there has not failed.
            in_use = not all(shard.reached_epilog for shard in shards)
            if in_use and not self._resizing.absorb_loss(job, rank):
                fail(job, note)
            if rank in job.current.on_rank:
                self._execution.release.lost(job, rank)
            self._lifecycle.advance(job)
        for job, may_repeat in self._prefetch.write_off(node.whole):
            if may_repeat:
                fail(job, f"{note}; {ONLY_SENT_AHEAD}")
            else:
                self._lifecycle.raise_exception(job, "exec", f"{note}; {ONLY_SENT_AHEAD}")
            self._execution.release.lost(job, rank)
            self._lifecycle.advance(job)

    def remove(self, rank: int, cause: str = "it is no longer part of the instance") -> None:
        """A provider's node goes only with its allocation."""
        self.lost(rank, cause, for_good=True)
        self._registry.record(rank, None)

    def report(self, rank: int, report: AnyReport, exits: dict[int, Exited] | None = None) -> bool:
        """Returns whether the report was about a live attempt.

        `exits` are later reports, from `reading_ahead`. Any that it takes out have been dealt with.
        """
        if isinstance(report, Returned):
            self._prefetch.returned(rank, report.token)
            return False
        report.timestamp = to_microseconds(report.timestamp)
        if isinstance(report, PrefetchStarted):
            self._prefetch.started_unaided(self.known[rank].whole, report)
            return False
        if (found := self._execution.find_shard(rank, report.job, report.attempt)) is None:
            return False
        job, shard = found
        if isinstance(report, ScriptEnded):
            self._script_ended(job, shard, report)
        elif job.current.shards[shard].is_live and isinstance(report, Exited):
            self._exited(job, shard, report, exits)
        elif job.current.shards[shard].is_live:
            self._about_tasks(job, shard, report)
        elif job.current.shards[shard].phase is EPILOG and isinstance(report, Exited):
            # A prolog was still running when the epilog was ordered, and has now been killed.
            self._execution.dispatch.run_script(job, shard, "epilog")
        return True

    def refuse_report(self, rank: int, report: AnyReport, cause: str) -> bool:
        """Fails the job of a report that raised. False if there is no such job to fail."""
        if isinstance(report, Returned | PrefetchStarted):
            return False
        if isinstance(report, Exited) and report.successor:  # another job's start is lost with it
            return False
        if (found := self._execution.find_shard(rank, report.job, report.attempt)) is None:
            return True
        job, shard = found
        self._lifecycle.raise_exception(job, "internal", cause)
        # An end is reported only once, so a plain one has to stand in for it.
        header = report.job, report.attempt, self._ledger.now
        if isinstance(report, Exited) and job.current.shards[shard].is_live:
            self._prefetch.drop_holder(job)
            self._execution.exited(job, shard, Exited(*header, 1 << 8, 0, 0.0))
            self._lifecycle.advance(job)
        elif isinstance(report, ScriptEnded):
            self._script_ended(job, shard, ScriptEnded(*header, report.kind, 0, ""))
        return True

    def watch_exit_timeout(self, job: Job) -> None:
        attempt, seconds = job.current, job.template.exit_timeout
        if attempt.outcome.first_exit is None or seconds is None:
            return

        def expire(suspended_before: float) -> None:
            if not (job.attempt is attempt and job.running and attempt.live):
                return
            now = self._ledger.now
            suspended = attempt.time_suspended(now)
            if (owed := suspended - suspended_before) > 0:  # it does not count a suspension
                self._ledger.timers.span_until(now + max(owed, 1.0), lambda: expire(suspended))
            else:
                note = f"its other tasks ran on for the exit-timeout of {duration.encode(seconds)}"
                self._lifecycle.fail_attempt(job, "exec", note + " after the first had ended")

        since = min(attempt.outcome.first_exit, self._ledger.now)
        before = attempt.time_suspended(since)
        self._ledger.timers.span_until(since + seconds, lambda: expire(before))

    def _about_tasks(self, job: Job, shard: int, report: Report) -> None:
        attempt = job.current
        if isinstance(report, Started):
            self._execution.started(job, shard, report.timestamp, report.port)
        elif isinstance(report, Stalled):
            stall = (report.activity, report.timestamp) if report.activity else None
            attempt.shards[shard].stall = stall
        elif isinstance(report, Measured):
            self._measured(job, shard, report)
        elif isinstance(report, Stuck):
            self._drain(
                job, attempt.rank_of(shard), f"processes of job {JobID(job.id)} outlive SIGKILL"
            )
        elif isinstance(report, Matched) and not job.fatal:
            self._matched(job, report)
        elif attempt.shards[shard].leaving and job.template.starts_tasks:
            return  # a shrink ended these tasks, so how they ended says nothing of the job
        elif isinstance(report, FirstExit) and attempt.outcome.first_exit is None:
            first_exit = exec_events.FirstTaskExit(*about(attempt, shard))
            self._ledger.post_exec(job, first_exit, report.timestamp)
            self.watch_exit_timeout(job)
        elif isinstance(report, Raised):
            if report.status and not job.stop_reason:
                fault = exec_events.TaskFault(*about(attempt, shard), status=report.status)
                self._ledger.post_exec(job, fault, report.timestamp)
            self._ends.fail_attempt(job, report.kind, report.note, report.timestamp)

    def _measured(self, job: Job, key: int, report: Measured) -> None:
        shard, number = job.current.shards[key], job.current.number
        shard.measured, report.timestamp = report, min(report.timestamp, self._ledger.now)
        used = report.memory, report.cores, report.gpu, report.gpu_memory
        reading = Reading(report.timestamp, *used, shard.share.rank, number, report.seconds)
        self._ledger.step.readings.append((job, reading))

    def _script_ended(self, job: Job, shard: int, report: ScriptEnded) -> None:
        attempt, is_epilog = job.current, report.kind == "epilog"
        if script_has_ended(attempt.shards[shard], report.kind):
            return  # a repeat
        if report.status:
            self._drain(
                job,
                attempt.rank_of(shard),
                f"the {report.kind} of job {JobID(job.id)} {report.note}",
            )
        fails = report.status and not (is_epilog or attempt.tasks_gone)
        if fails and not self._resizing.absorb_failed_prolog(job, shard):
            note = f"the prolog on {_named(attempt.shards[shard].share)} {report.note}"
            self._lifecycle.fail_attempt(job, "prolog", note, report.timestamp)
        self._execution.script_ended(job, shard, report)
        if is_epilog:
            self._lifecycle.advance(job)

    def _drain(self, job: Job, rank: int, reason: str) -> None:
        if rank not in self._registry.drains:
            self._registry.drain(rank, reason, job.id)
            self._prefetch.recall_from(rank)

    def _exited(
        self, job: Job, shard: int, report: Exited, exits: dict[int, Exited] | None
    ) -> None:
        attempt = job.current
        if len(attempt.shards) > 1:  # the node's latest report has this shard's times in it
            for neighbour in attempt.shards_on(attempt.rank_of(shard)):
                neighbour.measured = None
        # Only the last shard can tell, since until then another may still write the file.
        last = bool(report.missing) and attempt.live == [shard]
        if last and not any((report.status, *(s.status for s in attempt.shards.values()))):
            note = f"it was to make {report.missing}, which is not there"
            self._lifecycle.fail_attempt(job, "missing-file", note, report.timestamp)
        if report.status and _lends_node(job, shard):
            ending = describe_end(None, report.status)
            note = (
                f"its instance lost {_named(attempt.shards[shard].share)}, whose watchdog {ending}"
            )
            self._lifecycle.fail_attempt(job, "exec", note, report.timestamp)
        self._prefetch.note_exit(job, report.timestamp)
        behind = self._prefetch.ended_behind(job, report, exits) if exits else []
        successor = (behind[-1] if behind else report).successor
        heir = self._prefetch.pass_grant(job, successor) if successor else None
        self._execution.exited(job, shard, report)
        if heir:
            self._lifecycle.advance(job, at := report.timestamp)
            if behind:
                at = self._prefetch.pass_through(job, behind, at)
            self._prefetch.hand_over(job, heir, at)
        else:
            self._prefetch.drop_holder(job)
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


def reading_ahead(reports: Sequence[AnyReport]) -> Iterator[tuple[int, dict[int, Exited]]]:
    """The index of each of an agent's reports that is still to be given to `Nodes.report`.

    With it go the exits, by job, of those jobs about which these reports say nothing else.
    """
    exits = {report.job: report for report in reports if type(report) is Exited}
    if len(exits) < len(reports):
        for report in reports:
            if not isinstance(report, Returned) and exits.get(report.job) is not report:
                exits.pop(report.job, None)
    lone = set(exits)
    for index, report in enumerate(reports):
        if type(report) is not Exited or report.job not in lone:
            yield index, exits
        elif report.job in exits:
            del exits[report.job]
            yield index, exits


def _lends_node(job: Job, shard: int) -> bool:
    """Whether the shard runs a node lender for a nested instance that still needs the node."""
    attempt = job.current
    led = job.template.nests and attempt.shards[attempt.first_shard].is_live
    return led and shard != attempt.first_shard and not attempt.shards[shard].leaving


def _named(node: NodeShare) -> str:
    return f"{node.host} (rank {node.rank})"
