"""Growing and shrinking a running job. Each is a request and then an answer in its eventlog.

A growth is queued like a job (`grow`), and its new shards start when the scheduler grants it
(`granted`). A shrink picks the units to leave (`shrink`, `take_back`) and ends their shards, after
the job has confirmed it if the job is only notified. A job that restarts on a resize is restarted.

One request is under way at a time. A growth that still waits gives way to the next request,
but outlasts a shrink that nobody chose over it.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from headrace.core.elastic.bounds import Bounds
from headrace.core.elastic.sizes import (
    Unit,
    beyond_minimum,
    excess_over_allowed,
    leaving_cores,
    shape_asked,
    shard_plan,
    units_of,
)
from headrace.core.execution.attempts import Execution
from headrace.core.execution.retries import UNCONFIRMED
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.queue.allocation import Allocation
from headrace.errors import RefusedError
from headrace.formats import duration, idset
from headrace.formats.text import plural
from headrace.model.job import events
from headrace.model.job.held import MERGED
from headrace.model.job.states import RUN
from headrace.model.jobspec.elasticity import why_not_resizable
from headrace.model.orders import RESIZE
from headrace.model.resources.rset import ResourceSet, sorted_pools, split_share
from headrace.model.resources.shape import Shape

MANAGER = "manager"
TERM = "term"  # the time of a growth is up
_REPLACED = "a later request took its place"


class Resizing:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        allocation: Allocation,
        bounds: Bounds,
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._execution = execution
        self._release = execution.release
        self._allocation = allocation
        self._bounds = bounds
        self.timed: dict[int, Job] = {}  # for `terms.py` to look at
        # What is due once a job's prologs have ended.
        self._to_restart: dict[int, Job] = {}
        self._to_shed: dict[int, Job] = {}  # the nodes on which one has failed

    def restore(self, job: Job) -> None:
        attempt = job.current
        if attempt.resizing.growing:
            self._allocation.enqueue(job)
        elif attempt.resizing.shrinking:
            self._await_confirmation(job)
        if attempt.terms or attempt.resizing.wanted:
            self.timed[job.id] = job
        if attempt.resources is not attempt.first and job.template.elasticity.mode == "restart":
            self._to_restart[job.id] = job
        if attempt.ranks_with_failed_prolog:
            self._to_shed[job.id] = job

    def grow(
        self,
        job: Job,
        count: int,
        by: str,
        shape: str | None = None,
        same_nodes: bool = False,
        *,
        pools: Mapping[str, int] | None = None,
        seconds: float | None = None,
        timeout: float | None = None,
    ) -> int:
        """Returns the number of the request. What it gets goes back after `seconds`."""
        self._require_resizable(job, in_size=count > 0)
        units, note, waiting = Counter(pools), _REPLACED, job.current.resizing.growing
        request = events.GrowRequest(
            _next_request(job), by, count, shape or None, same_nodes, None, seconds, timeout
        )
        if waiting and _terms_of(waiting) == _terms_of(request):
            request.count, note = count + waiting.count, MERGED
            units.update(waiting.pools or {})
        request.pools = dict(units) or None
        self._check_growth(job, request)
        self._release.lapse(job, note)
        self._ledger.post(job, request)
        self._allocation.enqueue(job)
        if timeout is not None:
            self.timed[job.id] = job
        return request.request

    def cancel_growth(self, job: Job) -> int:
        if not (job.running and (waiting := job.current.resizing.wanted)):
            raise RefusedError("no growth of the job waits; `job shrink` undoes one that came")
        self._release.withdraw_growth(job, "it was canceled")
        return waiting.request

    def shrink_pools(self, job: Job, pools: Mapping[str, int], by: str) -> int:
        if job.state is not RUN:
            raise RefusedError("only a running job can be resized")
        attempt = job.current
        for name, units in pools.items():
            if units > (held := dict(attempt.pools).get(name, 0)):
                raise RefusedError(f"the job has {held or 'none'} of {name}, not {units}")
            if job.template.nests and units > attempt.borrowed[name]:
                raise RefusedError(
                    f"the job's instance keeps the {name} that it began with, so only what the "
                    f"job has grown by can go back, which is {attempt.borrowed[name] or 'none'}"
                )
        return self.return_pools(job, pools, by)

    def return_pools(
        self, job: Job, pools: Mapping[str, int], by: str, growth: int | None = None
    ) -> int:
        """No task has to end for that, so it is done at once, beside any other request."""
        request, part = _next_request(job), ResourceSet((), pools=sorted_pools(pools))
        self._ledger.post(job, events.ShrinkRequest(request, by, 0, part, [], growth=growth))
        self._allocation.free(job, part, final=False)
        self._ledger.post(job, events.Shrink(request, part))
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

    def take_back(
        self,
        job: Job,
        units: list[Unit],
        by: str,
        confirmed: bool = False,
        growth: int | None = None,
    ) -> int:
        """If a shrink is under way, as when a node is lost, this one includes it."""
        attempt, leaving, count = job.current, leaving_cores(units), len(units)
        if earlier := attempt.resizing.shrinking:
            leaving += ([key, len(attempt.shards[key].share.cores)] for key in attempt.leaving)
            count, confirmed = count + earlier.count, earlier.confirmed
            self._ledger.post(job, events.ResizeLapse(earlier.request, MERGED))
        if not _keeps_growth(job, by):
            self._release.withdraw_growth(job, _REPLACED)
        self._allocation.withdraw(job)
        shards = [(attempt.shards[key], cores) for key, cores in leaving]
        shares = [split_share(shard.share, cores)[1] for shard, cores in shards]
        tasks = (shard.first_task + n for shard, _ in shards for n in range(shard.tasks))
        request, part = _next_request(job), ResourceSet.of(shares)
        ending = idset.encode(tasks) if job.template.starts_tasks else None
        self._ledger.post(
            job, events.ShrinkRequest(request, by, count, part, leaving, ending, confirmed, growth)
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
        assert attempt.resizing.growing
        request, before, until = attempt.resizing.growing, set(attempt.shards), None
        if request.duration:
            until, self.timed[job.id] = round(self._ledger.now + request.duration, 6), job
        if not request.count:
            fragment = fragment._replace(nslots=None)
        fragment = fragment._replace(
            starttime=self._ledger.now, expiration=attempt.limit.expiration
        )
        plan = shard_plan(job, shape, job.tasks, fragment) if request.count else None
        self._ledger.post(job, events.Grow(request.request, fragment, plan, until))
        if not request.count:
            return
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
                if goes_on(job):
                    self._shed(job, job.current.ranks_with_failed_prolog, "failed prolog")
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
        if not goes_on(job):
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
        if not (goes_on(job) and (is_loan or shard < 0)):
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

    def _require_resizable(self, job: Job, in_size: bool = True) -> None:
        if job.state is not RUN or job.current.outcome.failure or job.current.tasks_gone:
            raise RefusedError("only a running job can be resized")
        if in_size and (problem := why_not_resizable(job.shape, job.template.nests)):
            raise RefusedError(problem)
        if job.current.suspension:
            raise RefusedError("the job is suspended; try again when it runs")
        if not self.is_steady(job):
            raise RefusedError("another resize or a prolog is under way; try again after it")

    def _check_growth(self, job: Job, request: events.GrowRequest) -> None:
        text, shape = request.shape, shape_asked(job, request)
        if not request.count and (text or request.same_nodes or not request.pools):
            raise RefusedError("give a count of nodes or slots, or else only --resource")
        if text and (len(shape.slots) > 1 or job.template.elasticity.mode == "restart"):
            raise RefusedError("--shape takes one kind of slot, and no job that restarts")
        if text and (job.template.elasticity.malleable or job.template.nests):
            raise RefusedError("a malleable or batch job grows only by more of what it has")
        if request.same_nodes and shape.parts[0].nodes:
            raise RefusedError(
                "--same-nodes adds slots; for a job sized by nodes, give --shape too"
            )
        if request.count:
            self._check_size(job, len(units_of(job)) + request.count)
        self._bounds.check(job, request)

    def _check_size(self, job: Job, size: int) -> None:
        allowed = job.shape.parts[0].size
        if job.template.elasticity.malleable and allowed.largest_within(size) != size:
            raise RefusedError(f"{plural(size, _noun(job))} is not among the job's allowed sizes")


def goes_on(job: Job) -> bool:
    """Whether it runs, or is only being restarted at another size."""
    if job.state is not RUN or not (failure := job.current.outcome.failure):
        return job.state is RUN
    return failure.type == RESIZE and job.template.elasticity.mode == "restart"


def _terms_of(request: events.GrowRequest) -> tuple[object, ...]:
    """Requests that agree in these are added up."""
    return request.shape, request.same_nodes, request.duration, request.timeout, not request.count


def _keeps_growth(job: Job, by: str) -> bool:
    """Whether one that waits is asked for again after this shrink. A restart ends any request."""
    resizing = job.current.resizing
    if not resizing.wanted or job.template.elasticity.mode == "restart":
        return False
    if job.template.elasticity.malleable and resizing.wanted.count:  # it was for another size
        return False
    return by not in ("user", "job", "rule")


def _ranks_of_minimum(job: Job) -> set[int]:
    return {rank for rank, *_ in job.current.minimum or ()}


def _next_request(job: Job) -> int:
    return job.current.resizing.count + 1


def _shrinks_itself(job: Job) -> bool:
    """Whether the job is only notified of a shrink, and has to confirm it."""
    return not job.template.starts_tasks and job.template.elasticity.mode != "restart"


def _noun(job: Job) -> str:
    return "node" if job.shape.parts[0].nodes else "slot"
