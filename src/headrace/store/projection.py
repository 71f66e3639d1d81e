"""The tables that follow from events, written in the transaction that holds those events.

`jobs` has each job's latest state, `counts` how many have each status, and `placements` and
`usage` what each ended job ran on and used.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from headrace.core.job import Job
from headrace.formats import fastjson, idset
from headrace.formats.text import storable
from headrace.formats.tree import Tree
from headrace.model.job.attempt import Attempt
from headrace.model.job.fates import fate_of
from headrace.model.job.shard import RELEASED
from headrace.model.job.states import CLEANUP, INACTIVE
from headrace.model.jobspec.updates import BANK_PATH, PROJECT_PATH, QUEUE_PATH
from headrace.model.resources.layout import Rules, count_tasks, least_tasks
from headrace.model.resources.rset import NodeShare, ResourceSet, SlotShare, describe
from headrace.model.resources.shape import Shape
from headrace.store import usage
from headrace.store.database import Database

_DEPENDENCIES_LISTED = 100

# Zero stands for NULL, since the sqlite3 module binds None ten times slower than a number.
_INSERT = """
INSERT INTO jobs VALUES (?, ?, ?, ?, nullif(?, 0), nullif(?, 0), nullif(?, 0), nullif(?, 0), ?,
    ?, ?, nullif(?, 0), nullif(?, 0))
"""
_UPDATE = """
UPDATE jobs SET position = ?2, status = ?3, name = ?4, queue = nullif(?5, 0), fate = nullif(?6, 0),
    upstream = nullif(?7, 0), root = nullif(?8, 0), row = ?9 WHERE id = ?1
"""
_COUNT = """
INSERT INTO counts VALUES (?, ?, ?)
ON CONFLICT (queue, status) DO UPDATE SET jobs = jobs + excluded.jobs
"""


class Projection:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._places: dict[tuple[int, str], int] = {}

    def write(self, jobs: Collection[Job]) -> dict[int, bytes]:
        """Returns each job's row."""
        new, changed, ended = [], [], []
        counts: Counter[tuple[str, str]] = Counter()
        for job in jobs:
            columns = _columns(job)
            if job.counted_as:
                counts[job.counted_as] -= 1
                changed.append(columns)
            else:
                new.append(
                    (*columns, job.userid, job.t_submit, job.dag or 0, job.binding("place", 0))
                )
            job.counted_as = key = _count_key(columns[4] or None, columns[2])
            counts[key] += 1
            if job.state is INACTIVE:
                ended.append(job)
        self._database.write_many(_INSERT, new)
        self._database.write_many(_UPDATE, changed)
        self.count(counts)
        if ended:
            rows = [row for job in ended for row in self._placements(job)]
            self._database.write_many("INSERT INTO placements VALUES (?, ?, ?)", rows)
            usage.charge(self._database, ended)
        return {columns[0]: columns[8] for columns in (*new, *changed)}

    def count(self, changes: Counter[tuple[str, str]]) -> None:
        self._database.write_many(_COUNT, [(*key, n) for key, n in changes.items() if n])

    def place(self, rank: int, host: str) -> int:
        """A rank may be another host from one allocation to the next, so the pair has the id."""
        if (rank, host) not in self._places:
            self._database.write("INSERT OR IGNORE INTO places VALUES (NULL, ?, ?)", (rank, host))
            sql = "SELECT id FROM places WHERE rank = ? AND host = ?"
            self._places[rank, host] = self._database.value(sql, (rank, host))
        return self._places[rank, host]

    def _placements(self, job: Job) -> Iterable[tuple[int, float, int]]:
        nodes = job.attempt.resources.nodes if job.attempt else ()
        return [(self.place(node.rank, node.host), _position(job), job.id) for node in nodes]


def note_counted(job: Job) -> None:
    job.counted_as = _count_key(job.queue, job.result or job.state)


@lru_cache(maxsize=4096)  # so that jobs share the tuple
def _count_key(queue: str | None, status: str) -> tuple[str, str]:
    return storable(queue or ""), str(status)


def _columns(job: Job) -> tuple[Any, ...]:
    """The id, and the columns of `jobs` that can change."""
    template, name = job.template, job.name
    result = job.result if job.state is INACTIVE else None
    attempt, cause = job.attempt, job.cause
    root, upstream = (cause.get("id"), cause.get("upstream", 0)) if cause else (None, 0)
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
    if job.memo:
        annotations["user"] = job.memo
    ntasks, ncores, nnodes, ranks, nodelist, expiration = _size(job)
    row = (  # in the order of JobInfo's fields
        job.id, job.userid, job.urgency, job.priority, job.state, result,
        name, template.cwd, queue, project, bank, job.duration,
        ntasks, ncores, nnodes, ranks, nodelist, expiration,
        job.t_submit, job.t_depend, job.t_priority, job.t_sched,
        job.t_run, job.t_cleanup, job.t_inactive, waitstatus, job.exception,
        list(islice(job.dependencies, _DEPENDENCIES_LISTED)) if job.dependencies else (),
        annotations, number, max_rss, cpu_time,
        template.dag, fate, root, job.bindings and job.binding("rerun_of"),
        *(attempt.usage.seconds + _ending(job) if attempt else (0, 0, 0)),
    )  # fmt: skip
    return (
        job.id, _position(job), str(result or job.state), storable(name),
        storable(queue) if queue else 0, fate or 0, upstream, root or 0,
        fastjson.dumps(row),
    )  # fmt: skip


def _annotations(attempt: Attempt) -> Tree:
    annotations = dict(attempt.annotations or ())
    if attempt.resources is not attempt.first:
        annotations["sched"] = {"resource_summary": describe(attempt.resources.nodes).summary}
    if attempt.resizing.count:
        annotations["resizes"] = attempt.resizing.count
    if attempt.metrics:
        annotations["metrics"] = attempt.metrics
    return annotations


def _position(job: Job) -> float:
    """Pending jobs go by priority, the others by the latest start or end."""
    if job.state is INACTIVE:
        return -(job.t_inactive or 0)
    if job.running:
        return -(job.t_run or 0)
    return 1 if job.priority is None else -job.priority


def _size(job: Job) -> tuple[int, int | None, int | None, str | None, str | None, float | None]:
    """Tasks, cores, nodes, ranks, hosts and expiration."""
    shape, tasks, attempt = job.shape, job.template.tasks, job.attempt
    if attempt is None:
        return *_least_size(shape, tasks), None, None, None
    # A running job shows what it holds now, and any other all that it had.
    partly_released = 0 < attempt.held_count < len(attempt.shards)
    nodes = attempt.holding.nodes if partly_released else attempt.resources.nodes
    if attempt.next_task:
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
    activity = attempt.resizing.activity
    if attempt.held_count and not activity and _is_completing(job):
        activity = "completing"
    if epilogs := attempt.usage.epilog_seconds and round(attempt.usage.epilog_seconds, 6):
        return activity, epilogs
    return (activity,) if activity else ()


def _is_completing(job: Job) -> bool:
    if job.state is CLEANUP:
        return True
    shards = job.current.shards.values()
    return job.current.some_exited and any(s.reached_epilog or s.phase is RELEASED for s in shards)
