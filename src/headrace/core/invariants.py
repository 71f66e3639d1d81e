"""The invariants of the core, for tests and simulations to check after every step."""

from collections import Counter

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.core.orders import Launch, NextInLine
from headrace.formats.fold import Attempt, JobFold
from headrace.formats.states import CLEANUP, DEPEND, INACTIVE, RUN, SCHED
from headrace.sched.pool import Pool

_ONCE = ("submit", "validate", "depend", "alloc", "start", "finish", "free", "clean")


class InvariantChecker:
    """Sees only committed steps, so one checker follows an instance through its restarts."""

    def __init__(self) -> None:
        self._replayed: dict[int, JobFold] = {}
        self._seen: set[tuple[int, str]] = set()
        self._launched_by: dict[tuple[int, int, int], str] = {}

    def after_step(self, core: Core, pool: Pool, step: Step) -> None:
        self._replay(step)
        for job in (*core.jobs.values(), *step.jobs.values()):
            assert _folded(job) == _folded(self._replayed[job.id]), "replay differs from the job"
        active = {job_id for job_id, fold in self._replayed.items() if fold.state is not INACTIVE}
        assert active == set(core.jobs), "memory must hold the active jobs and no others"
        for job in core.jobs.values():
            _check_waits_for_something(job)
        self._check_launches(core, step)
        _check_resources(core, pool)

    def _replay(self, step: Step) -> None:
        latest: dict[int, float] = {}
        for job, event in step.events:
            fold = self._replayed.setdefault(job.id, JobFold())
            assert fold.state is not INACTIVE, f"{event.name} came after clean"
            assert event.timestamp >= latest.get(job.id, fold.t_latest), "time went backwards"
            assert (job.id, event.name) not in self._seen, f"{event.name} came twice"
            if event.name in _ONCE:
                self._seen.add((job.id, event.name))
            latest[job.id] = event.timestamp
            fold.apply(event)
        for job, event in step.exec_events:
            self._replayed[job.id].apply_exec(event)

    def _check_launches(self, core: Core, step: Step) -> None:
        for rank, order in step.orders:
            if isinstance(order, NextInLine):
                assert core.jobs[order.job].state is SCHED, "a job in line is not pending"
            elif isinstance(order, Launch):
                assert order.job not in core.standby.jobs, "a job in line was launched too"
                incarnation = core.nodes.known[rank].incarnation
                first = self._launched_by.setdefault((order.job, order.attempt, rank), incarnation)
                assert first == incarnation, "a launch went to two incarnations"


def _folded(fold: JobFold) -> dict[str, object]:
    fields = {name: getattr(fold, name) for name in JobFold.__slots__}
    if fold.attempt:
        fields["attempt"] = {name: getattr(fold.attempt, name) for name in Attempt.__slots__}
    return fields


def _check_waits_for_something(job: Job) -> None:
    if job.state is DEPEND:
        assert job.dependencies, "a job rests in DEPEND with no dependency"
    elif job.state is not SCHED:
        assert job.state in (RUN, CLEANUP), f"a job rests in {job.state}"
        assert job.attempt and job.attempt.held, f"a job rests in {job.state} with no node"


def _check_resources(core: Core, pool: Pool) -> None:
    units: Counter[tuple[int, str, int]] = Counter()
    for job in core.jobs.values():
        for share in job.attempt.resources.nodes if job.attempt else ():
            if job.attempt and share.rank in job.attempt.held:
                units.update((share.rank, "core", unit) for unit in share.cores)
                units.update((share.rank, "gpu", unit) for unit in share.gpus)
    total: Counter[tuple[int, str, int]] = Counter()
    for rank, node in pool.nodes.items():
        assert node.up == (rank in core.nodes.up), "the scheduler is wrong about a node"
        units.update((rank, "core", unit) for unit in node.free_cores)
        units.update((rank, "gpu", unit) for unit in node.free_gpus)
        total.update((rank, "core", unit) for unit in node.whole.cores)
        total.update((rank, "gpu", unit) for unit in node.whole.gpus)
    assert units == total, "each core and GPU must be free, or held by exactly one job"
