"""Growing and shrinking a running job. Each is a request and then an answer in its eventlog.

A growth is queued like a job (`grow`), and its new shards start when the scheduler grants it
(`granted`). A shrink picks the units to leave (`shrink`, `take_back`) and ends their shards, after
the job has confirmed it if the job is only notified. A job that restarts on a resize is restarted.

One request is under way at a time. A growth that still waits gives way to the next request.
"""

from collections.abc import Collection
from dataclasses import replace

from headrace.core.elastic.sizes import (
    Unit,
    beyond_minimum,
    excess_over_allowed,
    growth_shape,
    leaving_cores,
    shard_plan,
    units_of,
)
from headrace.core.execution.attempts import Execution
from headrace.core.execution.retries import UNCONFIRMED
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.errors import RefusedError
from headrace.formats import duration, idset
from headrace.formats.count import Count
from headrace.formats.text import plural
from headrace.model.job import events
from headrace.model.job.held import MERGED
from headrace.model.job.states import RUN
from headrace.model.jobspec.elasticity import why_not_resizable
from headrace.model.orders import RESIZE
from headrace.model.resources.rset import ResourceSet, split_share
from headrace.model.resources.shape import Shape

MANAGER = "manager"
_REPLACED = "a later request took its place"


class Resizing:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        allocation: Allocation,
        queues: Queues,
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._execution = execution
        self._release = execution.release
        self._allocation = allocation
        self._queues = queues
        # What is due once a job's prologs have ended.
        self._to_restart: dict[int, Job] = {}
        self._to_shed: dict[int, Job] = {}  # the nodes on which one has failed

    def restore(self, job: Job) -> None:
        attempt = job.current
        if attempt.resizing.growing:
            self._allocation.enqueue(job)
        elif attempt.resizing.shrinking:
            self._await_confirmation(job)
        if attempt.resources is not attempt.first and job.template.elasticity.mode == "restart":
            self._to_restart[job.id] = job
        if any(shard.prolog_failed for shard in attempt.shards.values()):
            self._to_shed[job.id] = job

    def grow(
        self, job: Job, count: int, by: str, shape: str | None = None, same_nodes: bool = False
    ) -> int:
        """Returns the number of the request."""
        self._require_resizable(job)
        waiting, note, shape = job.current.resizing.growing, _REPLACED, shape or None
        if waiting and (waiting.shape, waiting.same_nodes) == (shape, same_nodes):
            count, note = count + waiting.count, MERGED
        self._check_growth(job, count, shape, same_nodes)
        self._release.lapse(job, note)
        request = _next_request(job)
        self._ledger.post(job, events.GrowRequest(request, by, count, shape, same_nodes))
        self._allocation.enqueue(job)
        return request

    def shrink(
        self,
        job: Job,
        by: str,
        count: int = 0,
        ranks: Collection[int] = (),
        confirmed: bool = False,
    ) -> int:
        self._require_resizable(job)
        units, noun = units_of(job), _noun(job)
        if strange := set(ranks).difference(unit.rank for unit in units):
            raise RefusedError(f"the job holds nothing on rank {idset.encode(strange)}")
        if staying := _ranks_of_minimum(job).intersection(ranks):
            raise RefusedError(f"the job's minimum lies on rank {idset.encode(staying)}, and stays")
        spare = beyond_minimum(job, units)
        chosen = [unit for unit in units if unit.rank in ranks] if ranks else spare[:count]
        if (
            max(count, len(chosen)) >= len(units)
            or job.current.rank_of(job.current.first_shard) in ranks
        ):
            has = plural(len(units), noun)
            raise RefusedError(f"the job has {has}, and never gives up the place of task 0")
        self._check_size(job, len(units) - (count or len(chosen)))
        return self.take_back(job, chosen, by, confirmed)

    def take_back(self, job: Job, units: list[Unit], by: str, confirmed: bool = False) -> int:
        """If a shrink is under way, as when a node is lost, this one includes it."""
        attempt, leaving, count = job.current, leaving_cores(units), len(units)
        if earlier := attempt.resizing.shrinking:
            leaving += ([key, len(attempt.shards[key].share.cores)] for key in attempt.leaving)
            count, confirmed = count + earlier.count, earlier.confirmed
        self._release.lapse(job, MERGED if earlier else _REPLACED)
        shards = [(attempt.shards[key], cores) for key, cores in leaving]
        shares = [split_share(shard.share, cores)[1] for shard, cores in shards]
        tasks = (shard.first_task + n for shard, _ in shards for n in range(shard.tasks))
        request, part = _next_request(job), ResourceSet.of(shares)
        ending = idset.encode(tasks) if job.template.starts_tasks else None
        self._ledger.post(
            job, events.ShrinkRequest(request, by, count, part, leaving, ending, confirmed)
        )
        if job.template.elasticity.mode == "restart" and not attempt.outcome.failure:
            self._lifecycle.fail_attempt(job, RESIZE, f"it shrinks by {plural(count, _noun(job))}")
        self._await_confirmation(job)
        self._carry_out_shrink(job)
        return request

    def confirm(self, job: Job) -> int:
        resize = job.current.resizing.shrinking if job.running else None
        if not (resize and _shrinks_itself(job)):
            raise RefusedError("no shrink of the job waits to be confirmed")
        if not resize.confirmed:
            self._ledger.post(job, events.ShrinkConfirm(resize.request))
            self._carry_out_shrink(job)
        return resize.request

    def granted(self, job: Job, shape: Shape, fragment: ResourceSet) -> None:
        attempt = job.current
        assert attempt.resizing.request
        before = set(attempt.shards)
        fragment = fragment._replace(
            starttime=self._ledger.now, expiration=attempt.limit.expiration
        )
        plan = shard_plan(job, shape, job.tasks, fragment)
        self._ledger.post(job, events.Grow(attempt.resizing.request.request, fragment, plan))
        self._execution.adopt(job)
        self._execution.apply_duration(job)
        self._execution.begin_shards(
            job, [shard for shard in attempt.shards if shard not in before]
        )
        if job.template.elasticity.mode == "restart":
            self._to_restart[job.id] = job
        else:
            self._execution.dispatch.rebind(job, (share.rank for share in fragment.nodes))

    def give(self, job: Job, count: int, shape: Shape, fragment: ResourceSet) -> None:
        """Grows a malleable job by resources that have already been lent to it."""
        self._ledger.post(job, events.GrowRequest(_next_request(job), MANAGER, count))
        self.granted(job, shape, fragment)

    def follow_prologs(self) -> None:
        """Sheds the nodes whose prologs failed, and restarts the jobs that have grown."""
        for job in list(self._to_shed.values()):
            if job.state is not RUN or not job.current.scripts.in_prolog:
                del self._to_shed[job.id]
                if _goes_on(job):
                    shards = job.current.shards.values()
                    failed = {shard.share.rank for shard in shards if shard.prolog_failed}
                    self._shed(job, failed, "failed prolog")
        for job in list(self._to_restart.values()):
            attempt = job.current
            due = job.state is RUN and attempt.resources is not attempt.first
            due = due and not attempt.outcome.failure
            if not (due and attempt.scripts.in_prolog):
                del self._to_restart[job.id]
            if due and not attempt.scripts.in_prolog:
                self._lifecycle.fail_attempt(
                    job, RESIZE, f"it grows to {plural(len(units_of(job)), _noun(job))}"
                )

    def absorb_loss(self, job: Job, rank: int) -> bool:
        """Shrinks by a lost node, and returns True, if the job can go on without it."""
        attempt = job.current
        if not _goes_on(job):
            return False
        if all(shard.leaving for shard in attempt.shards_on(rank)):
            return True
        if not job.template.elasticity.malleable or rank in _ranks_of_minimum(job):
            return False
        self._shed(job, {rank}, "lost node")
        return True

    def absorb_failed_prolog(self, job: Job, shard: int) -> bool:
        """Returns True if the job will go on without the node, which is a loan or a growth."""
        attempt, template = job.current, job.template
        is_loan = attempt.minimum and attempt.rank_of(shard) not in _ranks_of_minimum(job)
        if not (_goes_on(job) and (is_loan or shard < 0)):
            return False
        if attempt.started_count or template.starts_tasks or template.elasticity.mode == "restart":
            self._to_shed[job.id] = job
        else:  # its tasks are laid out over that node too, so it has to start anew
            self._lifecycle.fail_attempt(job, RESIZE, "it shrinks by a node whose prolog failed")
        return True

    def _shed(self, job: Job, ranks: set[int], cause: str) -> None:
        """Nothing runs on those nodes, so the job has nothing to confirm."""
        units = units_of(job)
        if not (gone := [unit for unit in units if unit.rank in ranks]):
            return
        if job.template.elasticity.malleable and not _shrinks_itself(job):
            others = [unit for unit in beyond_minimum(job, units) if unit.rank not in ranks]
            gone += others[: excess_over_allowed(job, len(units) - len(gone))]
        self.take_back(job, gone, cause, confirmed=True)

    def is_steady(self, job: Job) -> bool:
        """Whether it runs, with no shrink, prolog, restart or suspension under way."""
        attempt = job.attempt
        if job.state is not RUN or attempt is None or attempt.outcome.failure or attempt.tasks_gone:
            return False
        held_up = attempt.resizing.shrinking or attempt.suspension
        due = job.id in self._to_restart or job.id in self._to_shed
        return not (held_up or attempt.scripts.in_prolog or due)

    def _carry_out_shrink(self, job: Job) -> None:
        live = [key for key in self._release.dismissed(job) if job.current.shards[key].is_live]
        self._execution.dispatch.terminate(job, live, hurried=_shrinks_itself(job))
        self._release.advance_shrink(job, None)

    def _await_confirmation(self, job: Job) -> None:
        attempt, grace = job.current, job.template.elasticity.grace
        resize = attempt.resizing.shrinking
        if not resize or resize.confirmed or not _shrinks_itself(job):
            return

        def expire() -> None:
            if attempt.resizing.request is resize and not resize.confirmed and job.state is RUN:
                note = f"it did not confirm a shrink within {duration.encode(grace)}"
                note += " (`job shrink self --confirm`)"
                if attempt.tries > job.template.retry.times:
                    self._lifecycle.raise_exception(job, RESIZE, note)
                else:  # an attempt that ends for a resize would be repeated for free, and for ever
                    self._lifecycle.fail_attempt(job, UNCONFIRMED, note)

        self._ledger.timers.span_until(min(resize.timestamp, self._ledger.now) + grace, expire)

    def _require_resizable(self, job: Job) -> None:
        if job.state is not RUN or job.current.outcome.failure or job.current.tasks_gone:
            raise RefusedError("only a running job can be resized")
        if problem := why_not_resizable(job.shape, job.template.nests):
            raise RefusedError(problem)
        if job.current.suspension:
            raise RefusedError("the job is suspended; try again when it runs")
        if not self.is_steady(job):
            raise RefusedError("another resize or a prolog is under way; try again after it")

    def _check_growth(self, job: Job, count: int, text: str | None, same_nodes: bool) -> None:
        own, size = job.shape, len(units_of(job))
        shape = growth_shape(job, count, text, same_nodes)
        if text and (len(shape.slots) > 1 or job.template.elasticity.mode == "restart"):
            raise RefusedError("--shape takes one kind of slot, and no job that restarts")
        if text and (job.template.elasticity.malleable or job.template.nests):
            raise RefusedError("a malleable or batch job grows only by more of what it has")
        if same_nodes and shape.parts[0].nodes:
            raise RefusedError(
                "--same-nodes adds slots; for a job sized by nodes, give --shape too"
            )
        self._check_size(job, size + count)
        rules = self._queues.of(job)
        whole = own.smallest.sized(Count(size + count, size + count)).beside(job.current.on_rank)
        self._queues.check(whole, rules, job.duration, entering=False)
        for needed in (shape,) if text else (shape, replace(whole, pools=())):
            self._queues.check_fit(needed, rules, 0)

    def _check_size(self, job: Job, size: int) -> None:
        allowed = job.shape.parts[0].size
        if job.template.elasticity.malleable and allowed.largest_within(size) != size:
            raise RefusedError(f"{plural(size, _noun(job))} is not among the job's allowed sizes")


def _goes_on(job: Job) -> bool:
    """Whether it runs, or is only being restarted at another size."""
    if job.state is not RUN or not (failure := job.current.outcome.failure):
        return job.state is RUN
    return failure.type == RESIZE and job.template.elasticity.mode == "restart"


def _ranks_of_minimum(job: Job) -> set[int]:
    return {rank for rank, *_ in job.current.minimum or ()}


def _next_request(job: Job) -> int:
    return job.current.resizing.count + 1


def _shrinks_itself(job: Job) -> bool:
    """Whether the job is only notified of a shrink, and has to confirm it."""
    return not job.template.starts_tasks and job.template.elasticity.mode != "restart"


def _noun(job: Job) -> str:
    return "node" if job.shape.parts[0].nodes else "slot"
