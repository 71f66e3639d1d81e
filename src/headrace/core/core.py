"""Puts the core's parts together, and runs them a step at a time.

A driver (the server, the simulator or a test) reaches this through `face/core.py`. It calls `begin`
with the time, feeds in any number of inputs, and calls `end`. That runs, in this order: timers that
are due, rule sets, dependencies, the scheduler, and prefetch. It returns the step's events and
orders, and the driver must commit the events before it sends the orders.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import MappingProxyType

from headrace.config.queue_rules import seconds_in
from headrace.config.settings import PARENT_GROUP, Config
from headrace.core.controls import Controls
from headrace.core.elastic.bounds import Bounds
from headrace.core.elastic.joining import Joining
from headrace.core.elastic.resizing import Resizing
from headrace.core.elastic.sharing import Sharing
from headrace.core.elastic.sizes import wanted_growth
from headrace.core.elastic.terms import TermKeeper
from headrace.core.execution.attempts import Execution
from headrace.core.execution.dispatch import script_has_ended
from headrace.core.execution.prefetch import Prefetch
from headrace.core.execution.refill import Refill
from headrace.core.execution.suspension import Suspensions
from headrace.core.ids import IdGenerator
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Saved, Step
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes.agents import Nodes
from headrace.core.nodes.allocation_ends import AllocationEnds
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.policy_choice import PolicyChoice, PolicyLoaders
from headrace.core.queue.predictions import Predictions
from headrace.core.queue.queues import Queues, least_limit, never_fits
from headrace.core.queue.widths import Widths
from headrace.core.sizing.auto import AutoSizing
from headrace.core.sizing.ceilings import Ceilings
from headrace.core.sizing.updating import Updating
from headrace.core.template import Template
from headrace.core.timing.deadlines import LATE_SECONDS, Deadlines
from headrace.core.timing.preemption import Preemption
from headrace.core.timing.reservations import Reservations
from headrace.core.timing.turns import Turns
from headrace.core.users.users import Users
from headrace.core.workflow.barriers import repeats_many_ids
from headrace.core.workflow.concurrency import THROTTLES
from headrace.core.workflow.plugins import SchemeLoaders
from headrace.core.workflow.records import Records
from headrace.core.workflow.rule_sets import RuleSets
from headrace.core.workflow.workflows import Workflows
from headrace.errors import RefusedError
from headrace.formats.duration import to_microseconds
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.states import RUN, SCHED
from headrace.model.job.urgency import DEFAULT, EXPEDITE
from headrace.model.jobspec.updates import DURATION_PATH
from headrace.model.orders import Launch, Order, PrefetchedLaunch, Recall, RunScript
from headrace.model.resources.amount import Claim, counts_of
from headrace.model.resources.gpus import total
from headrace.model.resources.rset import ResourceSet
from headrace.sched.interface import Grant
from headrace.sched.policies import BUILT_IN
from headrace.sched.scheduler import Scheduler

_TIMERS_PER_STEP = 1000


class Core:
    def __init__(
        self,
        config: Config,
        records: Records,
        ids: IdGenerator,
        saved: Saved,
        now: float,
        *,
        policies: PolicyLoaders = MappingProxyType({}),
        schemes: SchemeLoaders = MappingProxyType({}),
        username: Callable[[int], str] = str,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        """`wake` is called, from any thread, when a plug-in has made work for another step."""
        self._ids = ids
        self._ledger = ledger = Ledger(self)
        self.scheduler = scheduler = Scheduler(config.resources.pools)
        metadata = {name: saved.metadata.get(name, {}) for name in ("policy", "queues")}
        predictions = partial(Predictions, ledger, scheduler, saved.past_jobs, self)
        self.policy = PolicyChoice(
            ledger, scheduler, policies, config.scheduler.policy, metadata["policy"], predictions
        )
        self.queues = queues = Queues(ledger, config, scheduler, metadata["queues"])
        self.begin(now)
        self.users = users = Users(ledger, config, queues, username)
        self.allocation = allocation = Allocation(scheduler, queues, users, config.scheduler)
        self.registry = registry = NodeRegistry(
            ledger, allocation, config.resources, saved.metadata
        )
        self._execution = execution = Execution(ledger, allocation, registry, config.node)
        ceilings = Ceilings(queues, scheduler)
        self._lifecycle = lifecycle = Lifecycle(ledger, allocation, execution, ceilings)
        self._auto = AutoSizing(lifecycle, allocation, queues, registry, ceilings, saved.past_jobs)
        bounds = Bounds(queues, users.limits)
        self.resizing = resizing = Resizing(ledger, lifecycle, execution, allocation, bounds)
        self._terms = TermKeeper(ledger, resizing, execution.release)
        interval = seconds_in(config.scheduler.resize_interval)
        self._sharing = Sharing(
            ledger, allocation, queues, registry, resizing, self.running_jobs, interval
        )
        self._joining = Joining(ledger, lifecycle, allocation, queues, registry, resizing, interval)
        self._ends = ends = AllocationEnds(ledger, lifecycle, registry)
        self.deadlines = Deadlines(ledger, lifecycle)
        self.rule_sets = RuleSets(ledger, lifecycle, resizing, self._submit_copy, saved.metadata)
        self.workflows = Workflows(ledger, lifecycle, records, schemes, wake)
        self.prefetch = prefetch = Prefetch(
            ledger, lifecycle, allocation, execution, self.workflows
        )
        self.refill = Refill(
            ledger, prefetch, allocation, queues, registry, execution.dispatch, self.workflows
        )
        self.suspensions = suspensions = Suspensions(
            ledger, allocation, execution, prefetch, resizing, self._sharing.adopt
        )
        self.turns = Turns(
            ledger, allocation, queues, registry, suspensions, config.scheduler, self._take_answers
        )
        reservations = Reservations(
            ledger, allocation, queues, suspensions, self._sharing.borrowers
        )
        self.preemption = Preemption(
            ledger, lifecycle, allocation, suspensions, self.turns, reservations
        )
        self.controls = Controls(
            ledger,
            lifecycle,
            execution,
            prefetch,
            Updating(ledger, lifecycle, execution, allocation, queues, self.workflows, self._auto),
            resizing,
            self.preemption,
            self.rule_sets,
            ends,
            self.workflows,
            suspensions,
        )
        emit = self.workflows.emit
        self.nodes = Nodes(ledger, lifecycle, execution, prefetch, registry, resizing, ends, emit)
        self.timers = ledger.timers
        self.jobs = ledger.jobs
        self.scheduling = self.prefetching = True
        self._scheduler_has_more = False
        self._restore(saved)

    @property
    def now(self) -> float:
        return self._ledger.now

    @property
    def busy(self) -> bool:
        """Whether long work is under way, so that the driver must step again without waiting."""
        in_workflows = self.workflows.busy or self.workflows.failure_limits.busy
        return in_workflows or self.rule_sets.busy or self._auto.busy or self._scheduler_has_more

    def _restore(self, saved: Saved) -> None:
        self.nodes.known.update((node.whole.rank, node) for node in saved.nodes)
        self.jobs.update((job.id, job) for job in saved.jobs)
        self.users.restore(saved.metadata)
        self.allocation.hello(
            map(self.registry.spec_of, self.nodes.known.values()), self.jobs.values()
        )
        for job in self.jobs.values():
            if job.running:
                self._execution.adopt(job)
            elif job.template.auto:
                self._auto.propose(job)
        self.prefetch.restore(saved.prefetched)
        for job in self.jobs.values():
            if job.running:
                self.nodes.watch_exit_timeout(job)
                self.resizing.restore(job)
                self.job_allocated(job)
            elif job.state is SCHED:
                self._lifecycle.queue(job)
            elif job.template.timing.start_at:
                self._lifecycle.reserve(job)
            if not job.template.is_plain:
                self._watch_times(job)
            if job.template.rule_set.rules:
                self.rule_sets.join(job)
        self.workflows.throttles.updated.update(saved.metadata.get(THROTTLES, {}))
        self.workflows.restore()

    def begin(self, now: float) -> None:
        self._ledger.now = to_microseconds(now)

    def end(self) -> Step:
        self.timers.run_due(self._ledger.now, _TIMERS_PER_STEP)
        self.rule_sets.skip_unreachable()
        if self.users.in_use:
            for job, reason in self.users.too_large(self.registry.providers.offers):
                if not job.t_inactive:  # it may have gone down with an earlier one
                    self._lifecycle.raise_exception(job, "alloc", reason)
        self.workflows.act_on_verdicts()
        self.workflows.failure_limits.cancel_some(self.prefetch, self.workflows.busy)
        if self.users.in_use:
            self.users.catch_up()
        if self._auto.names:
            self._auto.revise()
        self._schedule()
        if self.users.in_use:
            self.users.end_step()
            self._scheduler_has_more |= self.scheduling and self.allocation.has_news
        self.workflows.by_event.end_step()
        step, self._ledger.step = self._ledger.step, Step()
        step.orders = [(rank, order) for rank, order in step.orders if self._still_due(rank, order)]
        return step

    def job_queueing(self, job: Job) -> None:
        if job.id in self.prefetch.jobs:  # it need no longer wait for the job that it was to follow
            self.prefetch.recall([job.id])
        self.deadlines.watch(job)

    def job_allocated(self, job: Job) -> None:
        if job.sized:
            self._auto.forget(job)
        self.refill.forget(job)
        self._sharing.adopt(job)
        self._joining.adopt(job)
        self.preemption.adopt(job)
        self.turns.adopt(job)
        self._ends.watch(job)

    def job_limit_moved(self, job: Job) -> None:
        self._ends.watch(job)

    def job_started(self, job: Job) -> None:
        self.rule_sets.started(job)
        self.workflows.by_id.started(job)

    def job_tasks_ended(self, job: Job, shard: int) -> None:
        self.rule_sets.tasks_ended(job, shard)

    def job_ended(self, job: Job) -> None:
        # Rules come before workflows, so that a job which a rule submits finds its DAG still open.
        self.rule_sets.ended(job)
        self.prefetch.ended(job)
        self.refill.forget(job)
        self._sharing.forget(job)
        self._joining.forget(job)
        self.preemption.forget(job)
        self.turns.forget(job)
        self.workflows.ended(job)
        if self._auto.names:
            self._auto.ended(job)
        if self.policy.predictions:
            self.policy.predictions.learn(job)

    def _schedule(self) -> None:
        least_priority, now, turns = self.refill.least_priority(), self._ledger.now, self.turns
        scheduling = self.scheduling and not self.workflows.failure_limits.busy
        if scheduling:
            if turns.in_use:
                turns.set_cores_aside()
            self.preemption.finish_begun()
            self._take_answers(self.allocation.answers(now, least_priority))
            if turns.in_use:
                turns.deal()
            self.preemption.preempt_for_heads()
            if turns.tried:  # or one that failed would leave the scheduler with news for ever
                self._take_answers(self.allocation.answers(now, least_priority))
            self._joining.join_split_jobs()
        self.resizing.follow_prologs()
        self._terms.review()
        # Prefetch takes the head of a queue to be next, which a site's own policy may not.
        in_order = self.policy.name in BUILT_IN and not self.scheduler.fault
        wanted = scheduling and self.prefetching and not self._execution.has_scripts
        if self.suspensions.jobs:  # a stream would never let go of the cores that one waits for
            wanted = wanted and not self.suspensions.waiting()
        new_head = self.refill.run(allowed=wanted and in_order)
        new_head |= least_priority > 0 and self.refill.least_priority() < least_priority
        has_news = turns.end_step() or new_head or self.allocation.has_news
        self._scheduler_has_more = self.scheduling and has_news

    def _take_answers(self, answers: Iterable[tuple[Job, Grant | str]]) -> None:
        starting: dict[Job, ResourceSet] = {}
        denied = []
        for job, answer in answers:
            if isinstance(answer, str):
                denied.append((job, never_fits(answer, self.queues.of(job))))
            elif job.template.elasticity.malleable and not job.running:
                starting[job] = answer.resources
            else:
                self._take_grant(job, answer)
        for job, resources in self._sharing.rebalance(starting).items():
            minimum = [[n.rank, *counts_of(n.amount)] for n in starting[job].nodes]
            self._execution.launch(job, resources, minimum=minimum)
        for job, reason in denied:  # last, since the end of one job may bring down others
            self._deny(job, reason)

    def _take_grant(self, job: Job, grant: Grant) -> None:
        if job.running:
            self.resizing.granted(job, wanted_growth(job), grant.resources)
        else:
            self._execution.launch(job, grant.resources, shape=grant.shape)
            self.prefetch.note_launch(job)

    def _deny(self, job: Job, reason: str) -> None:
        if job.running:
            self._execution.release.lapse(job, reason)
        elif job.state is SCHED and not self._auto.settle_for_less(job):
            self._lifecycle.raise_exception(job, "alloc", reason)

    def _watch_times(self, job: Job) -> None:
        self.timers.at(0, lambda: self.deadlines.watch(job))
        if start_at := job.template.timing.start_at:
            self.timers.at(start_at, self.scheduler.mark_dirty)
            self.timers.at(start_at + LATE_SECONDS, lambda: self._lifecycle.reserve(job))

    def _still_due(self, rank: int, order: Order) -> bool:
        """Whether an order is still due: its attempt may have ended later in the same step."""
        if isinstance(order, (PrefetchedLaunch, Recall)):
            return True
        if (found := self._execution.find_shard(rank, order.job, order.attempt)) is None:
            return False
        # Drop an order whose work has already ended: the agent forgets an end once we
        # acknowledge it, and would run the work again.
        shard = found[0].current.shards[found[1]]
        if isinstance(order, RunScript):
            return not script_has_ended(shard, order.kind)
        return shard.is_live or not isinstance(order, Launch)

    def check_admissible(self, template: Template) -> None:
        """Refuses what its queue does not take, or the instance could never run."""
        seconds = self.queues.defaults_for(template).get(DURATION_PATH, template.duration)
        rules = self.queues.find(template.queue)
        if DURATION_PATH in template.auto:
            seconds = least_limit(rules)
        elif template.retry.time_factor and not seconds:
            raise RefusedError("--retry-time needs a time limit; give -t")
        self.queues.check_all(template.shapes, rules, seconds)
        self.deadlines.check(template, seconds)
        for rule in template.rule_set.rules:
            self.queues.check_pools(rule.pools)

    def set_allocation_end(self, group: str, end: float) -> None:
        """Moves the end of an allocation, and so that of its jobs that have no time limit."""
        if self.registry.set_end(group, end):
            ranks = self.registry.ranks_of(group)
            for rank in ranks:
                self.prefetch.recall_from(rank)
            for job in {job.id: job for rank in ranks for job in self.jobs_on(rank)}.values():
                if job.state is RUN:
                    self._execution.apply_duration(job)

    def was_frozen(self, seconds: float) -> None:
        """The job that encloses the instance has just been suspended for so long."""
        for job in self.running_jobs():
            self.suspensions.record_with_instance(job, seconds)
        if end := self.registry.ends.get(PARENT_GROUP):
            self.set_allocation_end(PARENT_GROUP, to_microseconds(end + seconds))
        for job in self.running_jobs():
            if job.state is RUN:
                self._execution.apply_duration(job)

    def stop_queues(self, names: list[str], reason: str | None) -> None:
        """With no reason, starts them. No job may be prefetched."""
        self.queues.switch(self.queues.stopped, names, reason)
        self.allocation.withdraw_stopped()

    def submit(
        self,
        jobs: Sequence[tuple[Template, str]],
        userid: int,
        urgency: int,
        flags: int = 0,
        throttle: tuple[str, int] | None = None,
        submitter: Job | None = None,
        max_fails: tuple[str, int] | None = None,
    ) -> range:
        """Takes in jobs, each a template and the name of its program, and returns their ids.

        The templates must have passed `Admission`. `throttle` and `max_fails` are each a group's
        name and its limit.
        """
        ids = self._ids.take(self._ledger.now, len(jobs))
        groups = {"throttle": throttle, "max_fails": max_fails}
        common: Tree = {key: list(group) for key, group in groups.items() if group}
        context, latest, defaults = common, None, {}
        rule_set, its_tasks = 0, set[str]()
        share_lists = repeats_many_ids([template for template, _ in jobs])
        posted, pattern = self._ledger.step.posted, list[events.MainEvent]()
        for job_id, (template, program) in zip(ids, jobs, strict=True):
            if template is not latest:
                latest, defaults, pattern = template, self.queues.defaults_for(template), []
            elif pattern:
                self._enter_like(Job(job_id, template, program), pattern)
                continue
            if template.dag or template.has_dependencies:
                bound = common | self.workflows.bind(template, userid, share_lists, submitter)
                context = context if bound == context else bound  # one object serves a generation
            else:
                context = common
            if template.rule_set.rules:  # a task that comes again begins another file's set
                if not its_tasks or not its_tasks.isdisjoint(template.rule_set.tasks):
                    rule_set, its_tasks = job_id, set()
                its_tasks.update(template.rule_set.tasks)
                context = context | {"family": rule_set}
            submit, start = events.Submit(userid, urgency, flags, context or None), len(posted)
            self._enter(Job(job_id, template, program), submit, defaults)
            if template.is_plain and not (context or template.dag or template.has_dependencies):
                pattern = [event for _, event in posted[start:]]
        return ids

    def rerun(self, original: Job, most_urgency: int = EXPEDITE, draft: Job | None = None) -> int:
        """Submits an ended job anew, in its place among the dependencies.

        Call it within `workflows.rerunning()`, in the order in which the jobs were submitted.
        With a `draft`, the new job has that one's template and updates.
        """
        (job_id,) = self._ids.take(self._ledger.now, 1)
        urgency = min(original.urgency or DEFAULT, most_urgency)
        bindings = self.workflows.bind_rerun(original, job_id)
        submit = events.Submit(original.userid, urgency, original.flags, bindings)
        model = draft or original
        self._enter(Job(job_id, model.template, model.program), submit, model.updates)
        return job_id

    def _submit_copy(self, original_id: int) -> Job | None:
        """Another job of the same task, for a rule. None if the last has been purged."""
        if (original := self.workflows.by_id.find(original_id)) is None:
            return None
        (job_id,) = self._ids.take(self._ledger.now, 1)
        bindings = {key: value for key in ("dag", "family") if (value := original.binding(key))}
        bindings["copy_of"] = original.id
        submit = events.Submit(
            original.userid, original.urgency or DEFAULT, original.flags, bindings
        )
        self._ledger.step.copies.append((original.id, job_id))
        self._enter(
            job := Job(job_id, original.template, original.program), submit, original.updates
        )
        return job

    def _enter(self, job: Job, submit: events.Submit, updates: Tree | None = None) -> None:
        self.jobs[job.id] = job
        self._ledger.post(job, submit)
        if updates:
            self._ledger.post(job, events.JobspecUpdate(updates))
        if job.template.auto:
            self._auto.propose(job)
        if not job.template.is_plain:
            self._watch_times(job)
        if job.template.rule_set.rules:
            self.rule_sets.enter(job)
        self.workflows.attach(job)
        self._lifecycle.advance(job)

    def _enter_like(self, job: Job, pattern: list[events.MainEvent]) -> None:
        """For a plain job that waits for nothing, and so has the events of the one before it."""
        self.jobs[job.id] = job
        self._ledger.post_again(job, pattern)
        if job.template.auto:
            self._auto.propose(job)
        self.workflows.attach(job)
        self.allocation.enqueue_new(job)

    def used_on(self, rank: int) -> tuple[int, float]:
        """How many cores and GPUs are held there."""
        shares = [share for job in self.jobs_on(rank) for share in job.current.holding_on(rank)]
        return sum(len(share.cores) for share in shares), total(share.ngpus for share in shares)

    def compact(self) -> None:
        """Frees memory after many jobs have ended, since a dictionary never shrinks by itself."""
        jobs = self.jobs.copy()
        self.jobs.clear()  # in place, since the ledger shares it
        self.jobs.update(jobs.items())
        self.allocation.compact()

    def running_jobs(self) -> list[Job]:
        return list(
            {job.id: job for rank in self.nodes.known for job in self.jobs_on(rank)}.values()
        )

    def widths(self) -> Widths:
        return Widths(self.scheduler, [self.nodes.known[rank] for rank in self.nodes.up])

    def holdings(self) -> list[tuple[Job, Claim]]:
        """The running jobs, each with what its end will free."""
        return [(job, self.allocation.minimum_of(job)) for job in self.running_jobs()]

    def jobs_on(self, rank: int) -> list[Job]:
        return self._execution.jobs_on(rank)

    def ended_in_this_step(self, job_id: int) -> Job | None:
        """A job that is no longer active, and that the store does not yet know has ended."""
        return None if job_id in self.jobs else self._ledger.step.jobs.get(job_id)
