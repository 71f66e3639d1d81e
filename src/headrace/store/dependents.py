"""Finds all that depends on some jobs, for `rerun --downstream`.

Nothing indexes a dependency by its target, since that would cost every job disk and time. So this
reads the later jobs that have dependencies, in the order of submission. Call it on a reader thread.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from headrace.core.workflow.symbols import scope_of
from headrace.formats import fastjson
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree, get_path
from headrace.model.jobspec.dependencies import Plan, read_plan
from headrace.store.database import json_list
from headrace.store.events import EVENT_COLUMNS, decode_events
from headrace.store.jobspecs import template_row

_CURRENT_JOBS = """
    SELECT jobs.id, ifnull(origin, jobs.id) AS place, userid, dag, template, fate NOTNULL
    FROM jobs JOIN jobspecs ON job = jobs.id
    WHERE {} AND jobs.id NOT IN (SELECT original FROM reruns) ORDER BY place
"""
_LATER_WITH_DEPENDENCIES = """
    jobs.id >= ?1 AND place >= ?1 AND +template IN
    (SELECT id FROM templates WHERE instr(CAST(body AS TEXT), '"dependencies"'))
"""


class Link(NamedTuple):
    """How a job depends on one that is to be rerun."""

    phrase: str  # follows "it"
    wait: str | None  # the dependency, if it covers the rerun for as long as it is outstanding


class Dependents(NamedTuple):
    ended: dict[int, Link]
    active: dict[int, list[Link]]  # what depends on these in turn is left out


class _Job(NamedTuple):
    id: int
    place: int  # the id of the first job of its line of reruns
    userid: int
    dag: int | None
    template: int
    has_ended: bool


def find_dependents(connection: sqlite3.Connection, ids: Sequence[int]) -> Dependents:
    """Each job is followed only to those of its own user, and to their latest reruns."""
    return _Search(connection).run(ids)


class _Search:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._plan_of = lru_cache(1024)(self._read_plan)
        self._place_of: dict[int, int] = {}  # of reruns
        # What is to be rerun, each by its user too.
        self._lines: dict[tuple[int, int], JobID] = {}  # by place
        self._dags: dict[tuple[int, int], JobID] = {}
        self._producers: dict[tuple[int, str, str], dict[int, JobID]] = {}  # then by generation

    def run(self, ids: Sequence[int]) -> Dependents:
        found, read = Dependents({}, {}), self._connection.execute
        for row in read(_CURRENT_JOBS.format(f"jobs.id IN ({json_list()})"), (str(list(ids)),)):
            self._choose(_Job(*row))
        dags_seen = -1
        # A job may wait for a DAG that gains jobs later, so each new DAG takes another pass.
        while self._lines and dags_seen < len(self._dags):
            dags_seen, first = len(self._dags), self._earliest_place()
            self._place_of = dict(
                read("SELECT id, origin FROM jobs WHERE id >= ? AND origin NOTNULL", (first,))
            )
            for job in map(
                _Job._make, read(_CURRENT_JOBS.format(_LATER_WITH_DEPENDENCIES), (first,))
            ):
                if (job.userid, job.place) in self._lines:
                    continue
                if not job.has_ended:
                    if links := list(self._links(job)):
                        found.active[job.id] = links
                elif link := next(self._links(job), None):
                    found.ended[job.id] = link
                    self._choose(job)
        return found

    def _earliest_place(self) -> int:
        sql = f"SELECT min(ifnull(origin, id)) FROM jobs WHERE dag IN ({json_list()})"
        dags = str([dag for _, dag in self._dags])
        (of_dags,) = self._connection.execute(sql, (dags,)).fetchone()
        own = min(place for _, place in self._lines)
        return int(min(own, of_dags or own))

    def _choose(self, job: _Job) -> None:
        job_id = self._lines[job.userid, job.place] = JobID(job.id)
        if job.dag:
            self._dags.setdefault((job.userid, job.dag), job_id)
        if made := [use for use in self._plan_of(job.template).symbols if use.produces]:
            generations = self._bindings(job)["rounds"]
            for use in made:
                key = job.userid, scope_of(use.is_global, job.userid, job.dag), use.name
                self._producers.setdefault(key, {}).setdefault(generations[use.key][1], job_id)

    def _links(self, job: _Job) -> Iterator[Link]:
        plan, bindings = self._plan_of(job.template), None
        for target in (*plan.on_jobs, *plan.on_events):
            if source := self._lines.get((job.userid, self._place_of.get(target.job, target.job))):
                yield Link(f"depends on {source}", None)
        for use in plan.symbols:
            scope = scope_of(use.is_global, job.userid, job.dag)
            producers = self._producers.get((job.userid, scope, use.name))
            if producers and use.type != "out":
                bindings = bindings or self._bindings(job)
                read = bindings["rounds"][use.key][0]
                source = producers.get(read)
                if not source and scope.startswith("dag") and (first := min(producers)) < read:
                    source = producers[first]  # there, every earlier generation counts
                if source:
                    yield Link(f"needs {use.path or use.name} from {source}", use.description)
        for awaited in plan.on_dags if self._dags else ():
            bindings = bindings or self._bindings(job)
            if source := self._dags.get((job.userid, bindings.get("dags", {}).get(awaited.name))):
                phrase = f"waits for the DAG {awaited.name}, which {source} is in"
                yield Link(phrase, awaited.description)

    def _read_plan(self, template: int) -> Plan:
        document = fastjson.loads(template_row(self._connection, template)[0])
        if get_path(document, "attributes.user.on-end") is not None:  # a rerun does not repeat it
            return Plan()
        system = document["attributes"].get("system", {})
        return read_plan(system.get("dependencies", []), system.get("cwd"))

    def _bindings(self, job: _Job) -> Tree:
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE job = ? ORDER BY seq LIMIT 1"
        submit, *_ = decode_events(*self._connection.execute(sql, (job.id,)).fetchone())
        return submit.context or {}
