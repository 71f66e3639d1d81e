"""Submits ended jobs again. All are chosen and checked before the first is submitted."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from headrace.core.job import Job
from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.urgency import DEFAULT, EXPEDITE
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.rpc.access import check_access
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.server.rpc.preconditions import until_running
from headrace.store import lineage
from headrace.store.dependents import Dependents, Link, find_dependents

_SLICE_JOBS = 500


class _Choice(NamedTuple):
    ids: list[int]  # in the order of first submission
    named: set[int]
    failed: set[int]
    dependents: Dependents

    def updates_for(self, original: Job, updates: Tree | None) -> Tree:
        """Other resources are for the jobs that were asked for, and not for what follows them."""
        is_meant = original.id in self.named or (original.id in self.failed and not original.cause)
        return updates if updates and is_meant else {}


@writes(requests.Rerun)
def rerun(context: Context, call: Call, request: requests.Rerun) -> Waiting[replies.Reruns]:
    engine, userid = context.engine, call.client.userid
    engine.core.workflows.check_rerun_updates(request.updates or {})
    # Jobs that are about to be taken down must be on record before they are looked up.
    while engine.core.busy:
        yield NEXT_STEP
    yield NEXT_STEP
    dag = engine.core.workflows.find_dag(userid, request.dag) if request.dag is not None else None
    named = {_latest_ended(engine, job_id) for job_id in request.ids or ()}
    choice = yield from context.readers.run(lambda db: _choose(db, request, named, userid, dag))
    chosen = choice.ids
    if not call.client.is_owner:
        chosen = [job_id for job_id in chosen if engine.user_of(job_id) == userid]
    for start in range(0, len(chosen) if request.updates else 0, _SLICE_JOBS):
        for original in filter(None, map(engine.store.job, chosen[start : start + _SLICE_JOBS])):
            if updates := choice.updates_for(original, request.updates):
                _check_resized(engine, original, updates)
        yield NEXT_STEP
    for job_id, links in choice.dependents.active.items():
        _require_waiting(engine, job_id, links)
    if request.dry_run or not chosen:
        links_of = [(job_id, link.phrase) for job_id, link in choice.dependents.ended.items()]
        return {"reruns": [(job_id, None) for job_id in chosen], "links": links_of}
    if not (queues := engine.core.queues).open_to_all:
        for original in filter(None, map(engine.store.job, chosen)):
            queues.require_enabled(queues.of(original))
            check_access(queues.of(original), original.userid)
    if engine.core.users.are_limited:
        engine.core.users.check_reruns(filter(None, map(engine.store.job, chosen)))
    # Only the first slice is checked, to avoid reading every job twice. A later job whose
    # deadline has passed is rerun, and fails at once.
    for original in filter(None, map(engine.store.job, chosen[:_SLICE_JOBS])):
        engine.core.workflows.check_rerun(original, choice.updates_for(original, request.updates))
    reruns: list[tuple[int, int]] = []
    with engine.core.workflows.rerunning():
        for start in range(0, len(chosen), _SLICE_JOBS):
            yield from until_running(context)
            ids = chosen[start : start + _SLICE_JOBS]
            reruns += _rerun_all(engine, ids, choice, request.updates, call.client.is_owner)
            yield NEXT_STEP
    return {"reruns": reruns, "links": []}


@reads(requests.GetFileStamps)
def get_file_stamps(
    context: Context, call: Call, request: requests.GetFileStamps
) -> Waiting[replies.FileStamps]:
    found = yield from context.readers.run(lambda db: lineage.file_stamps(db, request.ids))
    return {"stamps": found}


def _choose(
    connection: sqlite3.Connection,
    request: requests.Rerun,
    named: set[int],
    userid: int,
    dag: int | None,
) -> _Choice:
    failed: set[int] = set()
    if request.ids is None or request.failed_too:
        failed.update(lineage.failed_jobs(connection, userid, dag, request.canceled))
    ids = lineage.with_those_taken_down(connection, [*named, *failed])
    dependents = Dependents({}, {})
    if request.downstream:
        dependents = find_dependents(connection, ids)
        ids = lineage.with_those_taken_down(connection, [*ids, *dependents.ended])
    return _Choice(ids, named, failed, dependents)


def _require_waiting(engine: Engine, job_id: int, links: list[Link]) -> None:
    """An active dependent needs no rerun if it will wait for the new jobs. Nothing else helps."""
    job = engine.core.jobs.get(job_id)
    for link in links:
        if not (job and link.wait in job.dependencies):
            raise RefusedError(
                f"{JobID(job_id)} {link.phrase}, and is still active; wait for it or cancel it"
            )


def _check_resized(engine: Engine, original: Job, updates: Tree) -> None:
    try:
        engine.core.workflows.check_resized(original, updates)
    except RefusedError as error:
        raise type(error)(f"{JobID(original.id)}: {error}") from None


def _rerun_all(
    engine: Engine, ids: list[int], choice: _Choice, updates: Tree | None, by_owner: bool
) -> Iterator[tuple[int, int]]:
    most_urgency = EXPEDITE if by_owner else DEFAULT
    for job_id in ids:
        # Another client may have rerun or purged it meanwhile.
        original = engine.store.job(job_id)
        if original and not engine.store.workflows.replacement(job_id):
            own = choice.updates_for(original, updates)
            new_id = engine.core.workflows.rerun(original, most_urgency, own)
            engine.store.jobspecs.copy_job(job_id, new_id)
            engine.store.numbers.pass_on(job_id, new_id)
            yield job_id, new_id


def _latest_ended(engine: Engine, job_id: int) -> int:
    latest = engine.core.workflows.latest_rerun(job_id)
    try:
        engine.require_known(latest)
    except RefusedError as error:
        raise type(error)(f"{JobID(job_id)}: {error}") from None
    if latest in engine.core.jobs or engine.core.ended_in_this_step(latest):
        which = "it" if latest == job_id else f"its rerun {JobID(latest)}"
        raise RefusedError(f"{JobID(job_id)} cannot be rerun while {which} is active")
    return latest
