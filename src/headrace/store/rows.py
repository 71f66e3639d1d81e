"""A job's row in listings: the fields of `JobInfo`, as JSON. `row_of` makes it from the job's fold.

An ordinary job's row is stored short, without the fields that have their usual value or stand in
a column of `jobs`. `expand` gives back the whole. A short row begins with a string, and a whole
one with the job's id.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import Any

from headrace.core.job import Job
from headrace.formats import fastjson, idset
from headrace.formats.text import storable
from headrace.formats.tree import Tree
from headrace.model.job.attempt import Attempt
from headrace.model.job.fates import fate_of
from headrace.model.job.info import ROW_FIELDS
from headrace.model.job.ordinary_run import OrdinaryRun
from headrace.model.job.shard import RELEASED
from headrace.model.job.states import CLEANUP, INACTIVE
from headrace.model.job.usage import Seconds
from headrace.model.jobspec.updates import BANK_PATH, PROJECT_PATH, QUEUE_PATH
from headrace.model.resources.layout import Rules, count_tasks, least_tasks
from headrace.model.resources.rset import NodeShare, ResourceSet, SlotShare, describe
from headrace.model.resources.shape import Shape

Row = Sequence[Any]

# The arguments of `expand`.
STORED_COLUMNS = ("row", "id", "userid", "status", "fate", "name", "queue", "t_submit", "position")
STORED_ROW = ", ".join(("CAST(row AS BLOB)", *STORED_COLUMNS[1:]))

_DEPENDENCIES_LISTED = 100
_SHORT_START = b'["'
# The fields of a short row, in their stored order. It ends early for a job that has not run, and
# after "cores", which ends its resource summary, for a short one that had one core and no GPU.
# A t_cleanup of 0 is the same as t_inactive, and with no peak_mem that is the same as max_rss.
_SHORT = (
    "cwd", "urgency", "priority", "duration", "ntasks", "ncores", "nnodes", "t_cleanup",
    "exception", "t_run", "ranks", "nodelist", "expiration", "waitstatus", "max_rss", "cpu_time",
    "core_seconds", "cores", "gpu_seconds", "node_seconds", "peak_mem",
)  # fmt: skip
_NOT_RUN = [None] * 9 + [0, None, 0, 0]
_T_CLEANUP, _EXCEPTION, _T_RUN = map(_SHORT.index, ("t_cleanup", "exception", "t_run"))
_RANKS, _NODELIST, _CORES = map(_SHORT.index, ("ranks", "nodelist", "cores"))
_USUAL_LENGTH, _PEAK_MEM = map(ROW_FIELDS.index, ("activity", "peak_mem"))


def _getter(*names: str) -> Any:
    return itemgetter(*map(ROW_FIELDS.index, names))


_short_fields = _getter(*_SHORT[: _SHORT.index("cores")])
_rare_fields = _getter("project", "bank", "dag", "root_cause", "rerun_of", "dependencies")
_NONE_RARE = None, None, None, None, None, ()
_tested_fields = _getter(
    "name", "queue", "t_submit", "t_depend", "t_priority", "t_sched", "t_inactive"
)
_attempt_fields = _getter("attempt", "annotations", "ranks", "gpu_seconds", "node_seconds")


def shorten(row: Row) -> Row | None:
    """None unless `expand` would give back just this row."""
    name, queue, submitted, depend, priority, sched, ended = _tested_fields(row)
    short = list(_short_fields(row))
    if not (
        (len(row) == _USUAL_LENGTH or row[_USUAL_LENGTH:] == (None, None, row[-1]))
        and _rare_fields(row) == _NONE_RARE
        and submitted == depend == priority == sched
        and type(short[0]) is str
        and (name.isascii() or name == storable(name))
        and (queue is None or queue == storable(queue) != "")
    ):
        return None
    if ended and short[_T_CLEANUP] == ended:
        short[_T_CLEANUP] = 0
    attempt, annotations, ranks, gpu_seconds, node_seconds = _attempt_fields(row)
    if attempt is None:
        length = _T_RUN if short[_EXCEPTION] else _T_CLEANUP
        return None if annotations or (ended and not short[_EXCEPTION]) else short[:length]
    cores = annotations.get("sched", {}).get("resource_summary", "").partition("/core")[2]
    if attempt != 1 or annotations != _summary(ranks, cores):
        return None
    if len(row) > _PEAK_MEM:
        return (*short, cores, gpu_seconds, node_seconds, row[_PEAK_MEM])
    if not gpu_seconds and node_seconds == short[-1]:
        return (*short, cores)
    return (*short, cores, gpu_seconds, node_seconds)


def short_row_like(short: Row, run: OrdinaryRun, seconds: Seconds, cpu_time: float) -> Row:
    """The row of a job that differs only in its run from the one that has this short row."""
    row = (
        *short[:_T_RUN], run.began, short[_RANKS], short[_NODELIST], run.expiration or None,
        0, run.max_rss, cpu_time, seconds[0], short[_CORES],
    )  # fmt: skip
    if run.peak_mem and run.peak_mem != run.max_rss:
        return (*row, *seconds[1:], run.peak_mem)
    return row if not seconds[1] and seconds[2] == seconds[0] else row + seconds[1:]


def _summary(ranks: str, cores: str) -> Tree:
    return {"sched": {"resource_summary": f"rank{ranks}/core{cores}"}}


def expand(
    stored: bytes,
    job_id: int,
    userid: int,
    status: str,
    fate: str | None,
    name: str,
    queue: str | None,
    t_submit: float,
    position: float,
) -> bytes:
    if not stored.startswith(_SHORT_START):
        return stored
    short = fastjson.loads(stored)
    if len(short) <= _T_RUN:
        short += _NOT_RUN[len(short) - _T_CLEANUP :]
    (
        cwd, urgency, priority, duration, ntasks, ncores, nnodes, t_cleanup,
        exception, t_run, ranks, nodelist, expiration, waitstatus, max_rss, cpu_time,
        core_seconds, cores, *rest,
    ) = short  # fmt: skip
    rest[2:2] = (None, None) if rest[2:] else ()  # the fields before peak_mem
    attempt, annotations = (None, {}) if cores is None else (1, _summary(ranks, cores))
    state, result, t_inactive = (INACTIVE, status, -position) if fate else (status, None, None)
    if t_cleanup == 0:
        t_cleanup = t_inactive
    return fastjson.dumps((
        job_id, userid, urgency, priority, state, result, name, cwd, queue, None, None, duration,
        ntasks, ncores, nnodes, ranks, nodelist, expiration,
        t_submit, t_submit, t_submit, t_submit, t_run, t_cleanup, t_inactive, waitstatus, exception,
        (), annotations, attempt, max_rss, cpu_time, None, fate, None, None,
        core_seconds, *(rest or (0.0, core_seconds)),
    ))  # fmt: skip


def row_field(name: str) -> str:
    """SQL for one of the fields in `_SHORT`, or one that is null in a short row."""
    field = "json_extract(CAST(row AS TEXT), '$[{}]')".format
    short = field(_SHORT.index(name)) if name in _SHORT else "NULL"
    if name == "node_seconds":
        short = f"ifnull({short}, {field(_SHORT.index('core_seconds'))})"
    elif name == "t_cleanup":
        short = f"CASE {short} WHEN 0 THEN -jobs.position ELSE {short} END"
    is_short = f"substr(row, 1, 2) = x'{_SHORT_START.hex()}'"
    value = f"CASE WHEN {is_short} THEN {short} ELSE {field(ROW_FIELDS.index(name))} END"
    return f"ifnull({value}, {row_field('max_rss')})" if name == "peak_mem" else value


def row_of(job: Job) -> Row:
    template, name = job.template, job.name
    result = job.result if job.state is INACTIVE else None
    attempt, cause = job.attempt, job.cause
    root = cause.get("id") if cause else None
    fate = result and fate_of(result, cause)
    queue, project, bank = template.queue, template.project, template.bank
    if job.updates:
        queue = job.updated(QUEUE_PATH, queue)
        project, bank = job.updated(PROJECT_PATH, project), job.updated(BANK_PATH, bank)
    annotations: Tree = {}
    waitstatus = number = max_rss = cpu_time = None
    if attempt:
        annotations, waitstatus, number = _annotations(attempt), job.waitstatus, attempt.number
        max_rss, cpu_time = attempt.usage.max_rss, attempt.usage.cpu_time
        if template.others:
            annotations["alternative"] = attempt.shape
    if job.memo:
        annotations["user"] = job.memo
    ntasks, ncores, nnodes, ranks, nodelist, expiration = _size(job)
    return (  # in the order of JobInfo's fields
        job.id, job.userid, job.urgency, job.priority, job.state, result,
        name, template.cwd, queue, project, bank, job.recorded_duration,
        ntasks, ncores, nnodes, ranks, nodelist, expiration,
        job.t_submit, job.t_depend, job.t_priority, job.t_sched,
        job.t_run, job.t_cleanup, job.t_inactive, waitstatus, job.exception,
        list(islice(job.dependencies, _DEPENDENCIES_LISTED)) if job.dependencies else (),
        annotations, number, max_rss, cpu_time,
        template.dag, fate, root, job.bindings and job.binding("rerun_of"),
        *(attempt.usage.seconds + _ending(job) if attempt else (0, 0, 0)),
    )  # fmt: skip


def _annotations(attempt: Attempt) -> Tree:
    annotations = dict(attempt.annotations or ())
    if attempt.resources is not attempt.first:
        annotations["sched"] = {"resource_summary": describe(attempt.resources.nodes).summary}
    if attempt.resizing.count:
        annotations["resizes"] = attempt.resizing.count
    if attempt.was_ever_suspended:
        annotations["suspended"] = {"seconds": attempt.limit.paused}
        if (suspension := attempt.suspension) and attempt.held_count:
            annotations["suspended"] |= {"by": suspension.by, "since": suspension.since}
    if attempt.tasks_gone and (node := attempt.fullest_node):
        annotations["fullest_node"] = node._asdict()
    if attempt.metrics:
        annotations["metrics"] = attempt.metrics
    return annotations


def _size(job: Job) -> tuple[int, int | None, int | None, str | None, str | None, float | None]:
    """Tasks, cores, nodes, ranks, hosts and expiration."""
    shape, tasks, attempt = job.shape, job.tasks, job.attempt
    if attempt is None:
        return *_least_size(shape, tasks), None, None, None
    # A running job shows what it holds now, and any other all that it had.
    partly_released = 0 < attempt.held_count < len(attempt.shards)
    nodes = attempt.holding.nodes if partly_released else attempt.resources.nodes
    if job.template.submitted and not job.running:  # its slots may no longer match what it had
        ntasks = least_tasks(shape, tasks)
    elif attempt.next_task:
        ntasks = sum(shard.tasks for shard in attempt.shards.values())
    else:
        first = attempt.first
        ntasks = _count_tasks(shape, tasks, first.nodes, first.nslots, first.slots)
    return ntasks, *_extent(nodes), attempt.limit.expiration or None


@lru_cache(maxsize=1024)  # an ensemble is given the same few sets again and again
def _count_tasks(
    shape: Shape,
    tasks: Rules,
    nodes: tuple[NodeShare, ...],
    nslots: int | None,
    slots: tuple[SlotShare, ...],
) -> int:
    return count_tasks(shape, tasks, ResourceSet(nodes, nslots, slots=slots))


@lru_cache(maxsize=1024)
def _extent(nodes: tuple[NodeShare, ...]) -> tuple[int, int, str, str]:
    names = describe(nodes)
    return names.ncores, len(nodes), idset.bracketed(names.ranks), names.nodelist


@lru_cache(maxsize=256)
def _least_size(shape: Shape, tasks: Rules) -> tuple[int, int | None, int | None]:
    ncores = None if shape.exclusive else shape.least.cores
    return least_tasks(shape, tasks), ncores, shape.least.nodes or None


def _ending(job: Job) -> tuple[object, ...]:
    """The last fields, which most rows leave out."""
    attempt = job.current
    activity = attempt.resizing.activity if job.stop_reason else attempt.activity
    if attempt.held_count and not activity and _is_completing(job):
        activity = "completing"
    usage = attempt.usage
    epilogs = round(usage.epilog_seconds, 6) or None
    peak_mem = usage.peak_mem if usage.peak_mem != usage.max_rss else None
    fields = [activity, epilogs, peak_mem, None, usage.gpu_utilization, usage.peak_gpu_mem]
    while fields and fields[-1] is None:
        fields.pop()
    return tuple(fields)


def _is_completing(job: Job) -> bool:
    if job.state is CLEANUP:
        return True
    shards = job.current.shards.values()
    return job.current.some_exited and any(s.reached_epilog or s.phase is RELEASED for s in shards)
