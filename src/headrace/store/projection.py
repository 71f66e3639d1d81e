"""The tables that follow from events, written in the transaction that holds those events.

`jobs` has each job's latest state, `counts` how many have each status, and `placements` and
`usage` what each ended job ran on and used.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from headrace.core.job import Job
from headrace.formats import fastjson
from headrace.formats.duration import to_microseconds
from headrace.formats.text import storable
from headrace.model.job.fates import fate_of
from headrace.model.job.fold import DeferredAttempt
from headrace.model.job.info import ROW_FIELDS
from headrace.model.job.states import INACTIVE, Result
from headrace.model.job.usage import seconds_of
from headrace.model.resources.rset import NodeShare
from headrace.store import usage
from headrace.store.database import Database, json_list
from headrace.store.rows import Row, row_of, short_row_like, shorten
from headrace.store.user_index import UserIndex

# Zero stands for NULL, since the sqlite3 module binds None ten times slower than a number.
_NEW_VALUES = """
?2, ?3, ?4, nullif(?5, 0), nullif(?6, 0), nullif(?7, 0), nullif(?8, 0), ?9,
?10, ?11, nullif(?12, 0), nullif(?13, 0)
"""
_CHANGE = """
UPDATE OR FAIL jobs SET position = ?2, status = ?3, name = ?4, queue = nullif(?5, 0),
    fate = nullif(?6, 0), upstream = nullif(?7, 0), root = nullif(?8, 0), row = ?9
"""
# By whether the jobs are new, and whether ?1 is a list of ids or one id.
_WRITE = {
    (True, False): f"INSERT INTO jobs VALUES (?1, {_NEW_VALUES})",
    (True, True): f"INSERT OR FAIL INTO jobs SELECT value, {_NEW_VALUES} FROM json_each(?1)",
    (False, False): f"{_CHANGE} WHERE id = ?1",
    (False, True): f"{_CHANGE} WHERE id IN ({json_list('?1')})",
}
_COMPLETE = f"""
UPDATE OR FAIL jobs SET position = ?, row = ?, status = '{Result.COMPLETED}',
    fate = '{fate_of(Result.COMPLETED, None)}' WHERE id = ?
"""
_COUNT = """
INSERT INTO counts VALUES (?, ?, ?)
ON CONFLICT (queue, status) DO UPDATE SET jobs = jobs + excluded.jobs
"""
_column_fields = itemgetter(
    *map(ROW_FIELDS.index, ("state", "result", "name", "queue", "fate", "root_cause"))
)
# All of a job that the tables follow from, but for its id.
_all_but_id = attrgetter(
    "t_submit", "template", "program", "counted_as", "state", "userid", "urgency", "priority",
    "t_depend", "t_priority", "t_sched", "t_cleanup", "t_inactive", "exception", "cause",
    "attempt", "t_run", "bindings", "dependencies", "memo", "updates",
)  # fmt: skip
_all_but_run = attrgetter(
    "attempt.run.like.nodes", "attempt.run.like.nslots", "attempt.run.like.slots", "template.key",
    "program", "counted_as", "userid", "urgency", "priority", "exception", "bindings", "memo",
    "updates",
)  # fmt: skip
_run_of = attrgetter("attempt.run")
_MOST_PATTERNS = 2048


class _Pattern(NamedTuple):
    """What was written for a job that had an `OrdinaryRun`."""

    traits: tuple[Any, ...]  # from `_all_but_run`
    short: Row
    counted_as: tuple[str, str]
    usage_keys: tuple[usage.Key, ...]


class _Changes:
    def __init__(self) -> None:
        self.rows: dict[tuple[bool, bool], list[tuple[Any, ...]]] = {key: [] for key in _WRITE}
        self.completed: list[tuple[float, bytearray, int]] = []
        self.counts: Counter[tuple[str, str]] = Counter()
        self.placements: list[tuple[int, float, int]] = []
        self.charges: list[usage.Charge] = []


class Projection:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._places: dict[tuple[int, str], int] = {}
        self._patterns: dict[tuple[NodeShare, ...], _Pattern] = {}
        self._user_index = UserIndex(database)

    def write(self, jobs: Collection[Job]) -> None:
        """Neighbours that are alike, as in a bulk submit or cancel, are worked out only once."""
        changes = _Changes()
        for ran, some in groupby(jobs, _ran_ordinarily):
            for traits, group in groupby(some, _all_but_run if ran else _all_but_id):
                if ran:
                    self._note_runs(changes, traits, list(group))
                else:
                    self._note(changes, list(group))
        for kind, rows in changes.rows.items():
            if rows:
                self._database.write_many(_WRITE[kind], rows)
        self.count(changes.counts)
        if changes.charges:
            self._database.write_many(_COMPLETE, changes.completed)
            self._database.insert_many("placements", changes.placements)
            usage.charge(self._database, changes.charges)

    def _note(self, changes: _Changes, alike: list[Job]) -> Row | None:
        """Returns their row, if it is short. Jobs that have run are never alike."""
        job = alike[0]
        columns, short = _columns(job)
        counted_as, key = job.counted_as, _count_key(columns[3] or None, columns[1])
        if counted_as:
            changes.counts[counted_as] -= len(alike)
        else:
            self._user_index.admit(job.userid)
            columns += job.userid, job.t_submit, job.dag or 0, job.binding("place", 0)
        changes.counts[key] += len(alike)
        if short and len(alike) > 1:
            changes.rows[not counted_as, True].append((str([each.id for each in alike]), *columns))
        else:
            one_by_one = changes.rows[not counted_as, False]
            one_by_one.append((job.id, *columns))
            for other in alike[1:]:  # a whole row holds the id
                row = fastjson.dumps(row_of(other))
                one_by_one.append((other.id, *columns[:7], row, *columns[8:]))
        for each in alike:
            each.counted_as = key
        if job.state is INACTIVE:
            changes.placements += self._placements(job)
            amounts = usage.amounts_of(job) if len(alike) == 1 else (len(alike), 0, 0, 0, 0, 0)
            changes.charges.append((job.t_inactive or 0, usage.keys_of(job), amounts))
        return short

    def _note_runs(self, changes: _Changes, traits: tuple[Any, ...], jobs: list[Job]) -> None:
        """The first with these traits is folded and written as any job is, and is the pattern."""
        (share,) = nodes = traits[0]
        before, pattern = jobs[0].counted_as, self._patterns.get(nodes)
        while not (pattern and pattern.traits == traits):
            if not jobs:
                return
            first = jobs.pop(0)
            if (short := self._note(changes, [first])) and first.counted_as:
                if len(self._patterns) >= _MOST_PATTERNS:
                    self._patterns.clear()
                pattern = _Pattern(traits, short, first.counted_as, usage.keys_of(first))
                self._patterns[nodes] = pattern
        assert before
        _, short, key, keys = pattern
        changes.counts[before] -= len(jobs)
        changes.counts[key] += len(jobs)
        place = self.place(share.rank, share.host)
        for job in jobs:
            job.counted_as, run = key, _run_of(job)
            ended, cpu_time = run.timestamp, to_microseconds(run.cpu_time)
            seconds = seconds_of(share, ended - run.began)
            row = fastjson.dumps(short_row_like(short, run, seconds, cpu_time))
            changes.completed.append((-ended, bytearray(row), job.id))
            changes.placements.append((place, -ended, job.id))
            changes.charges.append((ended, keys, (1, *seconds, cpu_time, 0)))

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


def _ran_ordinarily(job: Job) -> bool:
    """Only a job that was queued as it was submitted has a short row."""
    return type(job.attempt) is DeferredAttempt and job.t_submit == job.t_sched


def note_counted(job: Job) -> None:
    job.counted_as = _count_key(job.queue, job.result or job.state)


@lru_cache(maxsize=4096)  # so that jobs share the tuple
def _count_key(queue: str | None, status: str) -> tuple[str, str]:
    return storable(queue or ""), str(status)


def _columns(job: Job) -> tuple[tuple[Any, ...], Row | None]:
    """The columns of `jobs` that can change, and the row among them if it is short."""
    row = row_of(job)
    state, result, name, queue, fate, root = _column_fields(row)
    upstream, short = job.cause.get("upstream", 0) if job.cause else 0, shorten(row)
    return (
        _position(job), str(result or state), storable(name), storable(queue) if queue else 0,
        fate or 0, upstream, root or 0, fastjson.dumps(short or row),
    ), short  # fmt: skip


def _position(job: Job) -> float:
    """Pending jobs go by priority, the others by the latest start or end."""
    if job.state is INACTIVE:
        return -(job.t_inactive or 0)
    if job.running:
        return -(job.t_run or 0)
    return 1 if job.priority is None else -job.priority
