"""Jobs that were sent to a node before their turn, from the sending to their start or return.

Between one job's exit and the next one's launch lie two messages and a commit, which take longer
than a short job does. So the next jobs wait at the agent, in a stream behind running jobs of
their kind:

1. `refill.py` chooses them, and `add` has them committed before their launches leave.
2. When a job of the stream ends, the agent starts the next on its resources, and names it in the
   report of the exit. `hand_over` then moves the grant, so the resources are never free, and the
   scheduler sees one holder throughout.
3. `recall` asks for jobs back, and `returned` queues them again once the agent has answered.

When reports come in batches, a job's exit may be at hand as its start is read. If it has simply
succeeded, `pass_through` posts its whole run as one event, and the grant goes straight on.

A job must be recalled before anything changes or ends it.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count

from headrace.core.execution.attempts import Execution
from headrace.core.execution.streams import SHORT_SECONDS, Flow, Kind, Prefetched, Stream, kind_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.queue.allocation import Allocation
from headrace.core.workflow.workflows import Workflows
from headrace.formats.duration import to_microseconds
from headrace.formats.jobid import JobID
from headrace.model.job.ordinary_run import OrdinaryRun
from headrace.model.job.states import DEPEND, SCHED, Result
from headrace.model.job.urgency import priority_of
from headrace.model.orders import FINAL_RETURN, Exited, PrefetchStarted, Recall
from headrace.model.resources.amount import GPUS
from headrace.model.resources.rset import NodeShare, ResourceSet, expiration_of

_STREAK_TO_BEGIN = 4  # short jobs of a kind in a row
_MOST_FLOWS = 256


class Prefetch:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        allocation: Allocation,
        execution: Execution,
        workflows: Workflows,
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._allocation = allocation
        self._execution = execution
        self._workflows = workflows
        self.jobs = allocation.prefetched  # in the order in which they were sent
        self.by_rank: dict[int, dict[int, Prefetched]] = {}
        self.flows: dict[Kind, Flow] = {}
        self.holding: dict[int, Stream] = {}  # by the ids of their holders
        self.changed: dict[Stream, None] = {}  # in this step
        self.launched: list[tuple[Job, Flow]] = []  # in this step, and of a short kind
        self._entries: dict[int, Prefetched] = {}
        self._sent: deque[tuple[float, list[int]]] = deque()  # when, and which, until overdue
        self._recalls = count()

    def restore(self, by_rank: Mapping[int, Iterable[int]]) -> None:
        """They are recalled when their agents are in touch again.

        Until then, any job of a node may be the one that they follow.
        """
        for rank, ids in by_rank.items():
            stream = Stream(rank, None, is_chain=True)
            for job_id in ids:
                self._remember(stream, [self._ledger.jobs[job_id]])
            for job in self._execution.jobs_on(rank):
                if len(job.current.shards) == 1 and not job.current.suspension:
                    self.add_holder(stream, job)

    # Queries

    def entry_of(self, job_id: int) -> Prefetched | None:
        return self._entries.get(job_id)

    def outranked_by(self, priority: int) -> list[int]:
        return [job.id for job in self.jobs.values() if priority_of(job.urgency) < priority]

    def bound_up_with(self, ids: Iterable[int], all_followers: bool = False) -> list[int]:
        """Those of these jobs that are prefetched, and the dependents that were sent after any.

        With `all_followers`, also the jobs that would only take over the resources of one.
        """
        found = []
        for job_id in ids:
            if job_id in self.jobs:
                found.append(job_id)
            elif (stream := self.holding.get(job_id)) and (stream.is_chain or all_followers):
                found += stream.jobs
        return found

    # Holders

    def note_launch(self, job: Job) -> None:
        """Call when the scheduler has started a job."""
        flow = self.flows.get(kind) if self.flows and (kind := kind_of(job)) else None
        if flow and flow.streak >= _STREAK_TO_BEGIN:
            self.launched.append((job, flow))

    def add_holder(self, stream: Stream, job: Job) -> None:
        stream.holders[job.id], self.holding[job.id] = job, stream
        self.changed[stream] = None

    def drop_holder(self, job: Job) -> None:
        if stream := self.holding.pop(job.id, None):
            del stream.holders[job.id]
            stream.told.discard(job.id)
            self.changed[stream] = None

    def note_exit(self, job: Job, at: float) -> None:
        """Learns how long the jobs of its kind take."""
        stream = self.holding.get(job.id)
        seconds = min(at, self._ledger.now) - job.current.running_since
        if not (flow := stream and stream.flow):
            if (kind := kind_of(job)) is None:
                return
            if not (flow := self.flows.get(kind)):
                if seconds >= SHORT_SECONDS:
                    return
                flow = self._new_flow(kind)
        flow.learn(seconds)

    def _new_flow(self, kind: Kind) -> Flow:
        if len(self.flows) >= _MOST_FLOWS:
            self.flows = {key: flow for key, flow in self.flows.items() if flow.streams}
        flow = self.flows[kind] = Flow(kind)
        return flow

    # Sending and starting

    def add(self, stream: Stream, jobs: list[Job]) -> None:
        """They have the same priority."""
        self._remember(stream, jobs)
        self._ledger.step.prefetch[stream.rank] = self.by_rank[stream.rank]

    def ended_behind(self, job: Job, report: Exited, exits: dict[int, Exited]) -> list[Exited]:
        """Takes from `exits` those of the jobs that have succeeded in turn on the job's resources.

        Each has a successor. A job for which there could be more to decide ends the list.
        """
        stream, found = self.holding.get(job.id), list[Exited]()
        if not stream or stream.is_chain or self._execution.has_scripts:
            return found
        waiting, heir = stream.jobs, stream.jobs.get(report.successor)
        while (
            heir
            and (own := exits.get(heir.id))
            and (following := waiting.get(own.successor))
            and heir.state is following.state
            and not (heir.attempt or own.status or own.missing or own.without_mpi or own.gpu)
            and own.attempt == 1
            and own.files is None
        ):
            found.append(exits.pop(heir.id))
            heir = following
        return found

    def pass_through(self, job: Job, exits: list[Exited], at: float) -> float:
        """Ends the jobs from `ended_behind`, and returns when the last did."""
        ledger, like, flow = self._ledger, job.current.first, self.holding[job.id].flow
        now, milestones = ledger.now, ledger.milestones
        nodes_end = self._allocation.scheduler.end_of([like.nodes[0].rank])
        for report in exits:
            self._forget(heir := self.jobs[report.job])
            if heir.state is DEPEND:  # for its turn under a throttle
                self._make_eligible(heir, at)
            began, at = max(min(at, now), heir.t_latest), to_microseconds(report.timestamp)
            expiration = expiration_of(began, heir.duration) or nodes_end
            run = OrdinaryRun(
                like, began, expiration, report.max_rss, report.cpu_time, report.peak_mem
            )
            ledger.post(heir, run, max(at, began))
            if flow:
                flow.learn(run.timestamp - began)
            del ledger.jobs[heir.id]
            milestones.job_started(heir)
            milestones.job_ended(heir)
        return at

    def pass_grant(self, job: Job, successor: int) -> Job | None:
        """Call before the job's exit is posted, and `hand_over` after."""
        if (heir := self.jobs.get(successor)) is not None:
            self._allocation.pass_on(job, heir)
            self._workflows.throttles.admit(heir)
        return heir

    def hand_over(self, job: Job, heir: Job, at: float) -> None:
        stream = self._forget(heir)
        planned = job.id in stream.told
        self.drop_holder(job)
        depended = heir.state is DEPEND and self._make_eligible(heir, at)
        resources = self._begin(heir, job.current.first, at)
        if not planned or (heir.duration and resources.expiration > stream.until):
            self._allocation.set_expiration(heir, resources.expiration)
        self._execution.started(heir, stream.rank, resources.starttime)
        self.add_holder(stream, heir)
        stream.told.add(heir.id)
        if depended and job.result is not Result.COMPLETED:
            note = f"it began after {JobID(job.id)}, whose failure its node had not yet heard of"
            self._lifecycle.raise_exception(heir, "dependency", note)

    def started_unaided(self, node: NodeShare, report: PrefetchStarted) -> None:
        """From the spool of an agent of version 0.1, which picked the cores itself."""
        job = self.jobs.get(report.job)
        if job and job.next_attempt == report.attempt:
            share = NodeShare(node.rank, node.host, report.cores, report.gpus)
            self._assume(job, share, report.timestamp)
            self._execution.started(job, node.rank, report.timestamp)

    def write_off(self, node: NodeShare) -> Iterator[tuple[Job, bool]]:
        """Begins an attempt for each job that was sent to a lost node, since any may have started.

        With each comes whether it may be tried again. One that was still waiting for other jobs
        may not, since it waits no longer. The caller must free each before it takes the next.
        """
        for job_id in list(self.by_rank.get(node.rank, ())):
            if job := self.jobs.get(job_id):
                amount, cores, _ = job.template.shape.least
                amount = GPUS.without(amount) if job.template.shape.share else amount
                gpus, was_queued = node.gpus[: GPUS.count(amount)], job.state is SCHED
                share = NodeShare(node.rank, node.host, node.cores[:cores], gpus)
                self._assume(job, share, self._ledger.now)
                yield job, was_queued

    def _assume(self, job: Job, share: NodeShare, at: float) -> None:
        self._forget(job)
        if job.state is DEPEND:
            self._make_eligible(job, at)
        slots = job.template.shape.slots[0].number.minimum
        properties = self._allocation.scheduler.properties_of([share])
        resources = self._begin(job, ResourceSet((share,), slots, properties=properties), at)
        self._allocation.assume(job, resources)

    def _make_eligible(self, job: Job, at: float) -> bool:
        """Returns whether it had waited for the outcome of a job."""
        depended = self._workflows.release(job, at)
        self._lifecycle.advance(job, at)
        self._allocation.withdraw(job)
        return depended

    def _begin(self, job: Job, like: ResourceSet, at: float) -> ResourceSet:
        start = max(min(at, self._ledger.now), job.t_latest)
        expiration = expiration_of(start, job.duration)
        expiration = expiration or self._allocation.scheduler.end_of([like.nodes[0].rank])
        resources = like._replace(starttime=start, expiration=expiration)
        self._execution.record_launch(job, resources, start)
        return resources

    # Taking back

    def newly_overdue(self) -> list[int]:
        """Those that have waited at their agents for as long as a short job may take, each once."""
        sent, entries, late = self._sent, self._entries, []
        while sent and (not entries or abs(self._ledger.now - sent[0][0]) >= SHORT_SECONDS):
            time, ids = sent.popleft()
            late += [key for key in ids if (entry := entries.get(key)) and entry.sent_at == time]
        return late

    def recall(self, ids: Collection[int], again: bool = False) -> None:
        """A chain comes back whole. `again` is for an agent that may have missed a recall."""
        asked: dict[int, dict[int, Prefetched]] = {}
        for job_id in ids:
            if (entry := self._entries.get(job_id)) and (again or entry.recall is None):
                stream = entry.stream
                if job_id not in (of_rank := asked.setdefault(stream.rank, {})):
                    for each in stream.jobs if stream.is_chain else (job_id,):
                        of_rank[each] = self._entries[each]
        for rank, entries in asked.items():
            # The answer to an older recall says nothing of a job that has been sent again since.
            token = f"{self._ledger.now}/{next(self._recalls)}"
            for entry in entries.values():
                entry.stream.recalled += entry.recall is None
                entry.recall = token
            self._ledger.order(rank, Recall(token, list(entries)))

    def recall_from(self, rank: int, again: bool = False) -> None:
        self.recall(self.by_rank.get(rank, ()), again)

    def returned(self, rank: int, token: str) -> None:
        for job_id, entry in list(self.by_rank.get(rank, {}).items()):
            if token in (entry.recall, FINAL_RETURN):
                self._forget(job := self.jobs[job_id])
                if job.state is SCHED:
                    self._allocation.enqueue(job)
                else:
                    self._workflows.throttles.step_back_in(job)

    def ended(self, job: Job) -> None:
        """A prefetched job ends only with the job that it was to follow, so it cannot start."""
        if job.id in self.jobs:
            self.recall([job.id])
            self._forget(job)

    def _remember(self, stream: Stream, jobs: list[Job]) -> None:
        priority, on_node = jobs[0].priority or 0, self.by_rank.setdefault(stream.rank, {})
        for job in jobs:
            on_node[job.id] = self._entries[job.id] = Prefetched(stream, priority, self._ledger.now)
            self.jobs[job.id] = stream.jobs[job.id] = job
        self._sent.append((self._ledger.now, [job.id for job in jobs]))
        if stream.flow:
            stream.flow.waiting[priority] += len(jobs)

    def _forget(self, job: Job) -> Stream:
        entry = self._entries.pop(job.id)
        stream, on_node = entry.stream, self.by_rank[entry.stream.rank]
        del self.jobs[job.id], stream.jobs[job.id], on_node[job.id]
        self._ledger.step.prefetch[stream.rank] = on_node
        if not on_node:
            del self.by_rank[stream.rank]
        if flow := stream.flow:
            flow.waiting[entry.priority] -= 1
            if not flow.waiting[entry.priority]:
                del flow.waiting[entry.priority]
        stream.recalled -= entry.recall is not None
        self.changed[stream] = None
        return stream
