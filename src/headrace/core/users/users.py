"""Keeps the shares and the limits up to date with the jobs, where either is configured.

Neither is told what happens to a job. `catch_up` has them look at each job that has a new event, so
they follow retries, resizes and all else without knowing of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from headrace.config.fair_share import FairShareConfig
from headrace.config.queue_rules import QueueRules
from headrace.config.settings import Config
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.queues import Queues
from headrace.core.template import Template
from headrace.core.users.fair_share import FairShare
from headrace.core.users.limits import UserLimits
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.jobspec.updates import BANK_PATH, QUEUE_PATH, SLOT_PATHS
from headrace.sched.offer import Offer


class Users:
    def __init__(
        self, ledger: Ledger, config: Config, queues: Queues, username: Callable[[int], str]
    ) -> None:
        self._ledger, self._queues = ledger, queues
        self.shares: FairShare | None = None
        self.limits: UserLimits | None = None
        if config.fair_share is not None or config.banks:
            own = config.fair_share or FairShareConfig()
            self.shares = FairShare(ledger, own, config.banks, username)
        if any(rules.per_user for rules in queues.rules.values()):
            self.limits = UserLimits(queues, username)
        self.in_use = bool(self.shares or self.limits)
        self._events_seen = 0  # of this step
        self._offers_seen: Sequence[Offer] = ()

    def restore(self, metadata: Mapping[str, Tree]) -> None:
        if self.shares:
            self.shares.restore(metadata)
        if self.limits:
            for job in self._ledger.jobs.values():
                self.limits.note(job)

    def catch_up(self) -> None:
        events = self._ledger.step.posted
        jobs = {job.id: job for job, _ in events[self._events_seen :]}
        self._events_seen = len(events)
        for job in jobs.values():
            if self.shares and job.attempt:
                self.shares.note(job)
            if self.limits:
                self.limits.note(job)

    def too_large(self, offers: Sequence[Offer]) -> list[tuple[Job, str]]:
        """Waiting jobs that pass a limit alone, now that more is known of the nodes."""
        if not self.limits or offers is self._offers_seen:
            return []
        self._offers_seen, found = offers, []
        for job in self._ledger.jobs.values():
            is_waiting = not (job.running or job.t_inactive)
            if is_waiting and any(shape.depends_on_hardware for shape in job.shapes):
                self.limits.released.add(job.userid)  # the nodes may as well be smaller
                try:
                    self.limits.check_size(job.shapes, self._queues.of(job))
                except RefusedError as error:
                    found.append((job, str(error)))
        return found

    def end_step(self) -> None:
        self.catch_up()
        self._events_seen = 0

    def describe_shares(self) -> list[Tree] | None:
        return self.shares.describe() if self.shares else None

    def check_submit(self, userid: int, templates: Sequence[Template]) -> None:
        """Refuses new jobs, one for each template, that a bank or a limit does not take."""
        if self.shares:
            for bank in dict.fromkeys(template.bank for template in templates):
                self.shares.check(userid, bank)
        if self.limits:
            self.catch_up()
            queues = [self._queues.find(template.queue) for template in templates]
            self.limits.check_new(userid, queues)
            distinct = {id(t): (t, rules) for t, rules in zip(templates, queues, strict=True)}
            for template, rules in distinct.values():
                self.limits.check_size(template.shapes, rules)

    def check_reruns(self, originals: Iterable[Job]) -> None:
        if self.limits:
            self.catch_up()
            queues = defaultdict[int, list[QueueRules]](list)
            for job in originals:
                queues[job.userid].append(self._queues.of(job))
            for userid, own in queues.items():
                self.limits.check_new(userid, own)

    def check_update(self, job: Job, updates: Tree) -> None:
        if self.shares and isinstance(bank := updates.get(BANK_PATH), str):
            self.shares.check(job.userid, bank)
        if self.limits and not updates.keys().isdisjoint((QUEUE_PATH, *SLOT_PATHS)):
            queue = updates.get(QUEUE_PATH)
            rules = self._queues.of(job) if queue is None else self._queues.find(queue)
            self.limits.check_size(job.template_with(updates).shapes, rules)
            if queue is not None:
                self.check_move([job], queue)

    def check_move(self, jobs: Iterable[Job], queue: str) -> None:
        """Refuses jobs that together would be more than a user may have in that queue."""
        if self.limits:
            self.catch_up()
            rules, entering = self._queues.find(queue), defaultdict[int, list[QueueRules]](list)
            for job in jobs:
                old = self._queues.of(job).per_user
                entered = tuple(limit for limit in rules.per_user if limit not in old)
                entering[job.userid].append(rules._replace(per_user=entered))
            for userid, own in entering.items():
                self.limits.check_new(userid, own)
