"""The core as its drivers see it.

A driver calls `begin` with the time, feeds in any number of inputs, and calls `end` for the events
and orders that they caused. The server, a restart and the tests all drive this same code.
"""

from collections.abc import Iterable, Sequence

from headrace.core.allocation import Allocation
from headrace.core.controls import Controls
from headrace.core.execution import Execution
from headrace.core.ids import IdGenerator
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Node, Step
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes import Nodes
from headrace.core.orders import NextInLine, Order, Recall
from headrace.core.standby import Standby
from headrace.core.template import Template
from headrace.errors import RefusedError
from headrace.formats.states import SCHED
from headrace.sched.interface import Scheduler

_EVENTLOG_VERSION = 1
_TIMERS_PER_STEP = 1000


class Core:
    def __init__(
        self,
        scheduler: Scheduler,
        ids: IdGenerator,
        queue_depth: int,
        nodes: Iterable[Node] = (),
        jobs: Iterable[Job] = (),
        in_line: tuple[int, Iterable[int]] = (0, ()),
    ) -> None:
        """The last three are what an earlier run committed."""
        self._ids = ids
        self._ledger = ledger = Ledger()
        self._allocation = Allocation(scheduler, queue_depth)
        self._execution = Execution(ledger, self._allocation)
        self._lifecycle = Lifecycle(ledger, self._allocation, self._execution)
        self.scheduler = scheduler
        self.standby = Standby(ledger, self._allocation, self._execution)
        self.controls = Controls(ledger, self._lifecycle, self._execution, self.standby)
        self.nodes = Nodes(ledger, self._lifecycle, self._execution, self.standby, scheduler)
        self.timers = ledger.timers
        self.jobs = ledger.jobs
        self.scheduling = True

        self.nodes.known.update((node.whole.rank, node) for node in nodes)
        self.jobs.update((job.id, job) for job in jobs)
        wholes = [node.whole for node in self.nodes.known.values()]
        self._allocation.hello(wholes, self.jobs.values())
        self.standby.restore(in_line[0], (self.jobs[job_id] for job_id in in_line[1]))
        for job in self.jobs.values():
            if job.attempt:
                self._execution.adopt(job)
            elif job.state is SCHED and job.id not in self.standby.jobs:
                self._allocation.enqueue(job)

    def begin(self, now: float) -> None:
        self._ledger.now = round(now, 6)

    def end(self) -> Step:
        self.timers.run_due(self._ledger.now, _TIMERS_PER_STEP)
        self._schedule()
        step, self._ledger.step = self._ledger.step, Step()
        step.orders = [(rank, order) for rank, order in step.orders if self._stands(rank, order)]
        return step

    def _schedule(self) -> None:
        if self.scheduling and not self.standby.jobs:
            for job, answer in self._allocation.answers(self._ledger.now):
                if isinstance(answer, str):
                    self._lifecycle.raise_exception(job, "alloc", _never_fits(answer))
                else:
                    self._execution.launch(job, answer)
        if self.scheduling and len(self.nodes.known) == len(self.nodes.up) == 1:
            (node,) = self.nodes.known.values()
            self.standby.refill(node.whole)
        else:
            self.standby.recall()

    def _stands(self, rank: int, order: Order) -> bool:
        """An attempt may have ended, or its node been lost, since an order for it was given."""
        if isinstance(order, NextInLine | Recall):
            return True
        return bool(self._execution.live_job(rank, order.job, order.attempt))

    def check_feasible(self, template: Template) -> None:
        if reason := self.scheduler.feasible(template.shape):
            raise RefusedError(_never_fits(reason))

    def submit(
        self, jobs: Sequence[tuple[Template, str]], userid: int, urgency: int, flags: int = 0
    ) -> range:
        """Takes in jobs, each a template and the name of its program, and returns their ids."""
        ledger = self._ledger
        ids = self._ids.take(ledger.now, len(jobs))
        context = {
            "userid": userid,
            "urgency": urgency,
            "flags": flags,
            "version": _EVENTLOG_VERSION,
        }
        for job_id, (template, program) in zip(ids, jobs, strict=True):
            self.jobs[job_id] = job = Job(job_id, template, program)
            ledger.post(job, "submit", context)
            self._lifecycle.advance(job)
        return ids

    def jobs_on(self, rank: int) -> list[Job]:
        return self._execution.jobs_on(rank)

    def ended_in_this_step(self, job_id: int) -> Job | None:
        """A job that is no longer active, and that the store does not yet know has ended."""
        return None if job_id in self.jobs else self._ledger.step.jobs.get(job_id)


def _never_fits(reason: str) -> str:
    return f"the job can never fit: {reason}"
