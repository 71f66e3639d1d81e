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
from headrace.server.redrafting import Redrafter, check_changes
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

    def is_meant(self, original: Job) -> bool:
        """Whether it was asked for, as opposed to following one that was."""
        return original.id in self.named or (original.id in self.failed and not original.cause)


@writes(requests.Rerun)
def rerun(context: Context, call: Call, request: requests.Rerun) -> Waiting[replies.Reruns]:
    engine, userid, changes = context.engine, call.client.userid, request.updates or {}
    check_changes(changes)
    # Jobs that are about to be taken down must be on record before they are looked up.
    while engine.core.busy:
        yield NEXT_STEP
    yield NEXT_STEP
    dag = engine.core.workflows.find_dag(userid, request.dag) if request.dag is not None else None
    named = {_latest_ended(engine, job_id) for job_id in request.ids or ()}
    choice = yield from context.readers.run(lambda db: _choose(db, request, named, userid, dag))
    if not call.client.is_owner:
        choice = choice._replace(ids=[key for key in choice.ids if engine.user_of(key) == userid])
    if changes:
        yield from _check_resources(engine, choice, changes)
    for job_id, links in choice.dependents.active.items():
        _require_waiting(engine, job_id, links)
    if request.dry_run or not choice.ids:
        links_of = [(job_id, link.phrase) for job_id, link in choice.dependents.ended.items()]
        return {"reruns": [(job_id, None) for job_id in choice.ids], "links": links_of}
    _check_admitted(engine, choice, changes)
    reruns: list[tuple[int, int]] = []
    with engine.core.workflows.rerunning():
        for ids in _slices(choice.ids):
            yield from until_running(context)
            reruns += _rerun_all(engine, ids, choice, changes, call.client.is_owner)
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


def _check_resources(engine: Engine, choice: _Choice, changes: Tree) -> Waiting[None]:
    for ids in _slices(choice.ids):
        redrafter = Redrafter(engine.store.jobspecs, changes)
        for original in filter(choice.is_meant, filter(None, map(engine.store.job, ids))):
            try:
                engine.core.workflows.check_resized(redrafter.draft(original))
            except RefusedError as error:
                raise type(error)(f"{JobID(original.id)}: {error}") from None
        yield NEXT_STEP


def _check_admitted(engine: Engine, choice: _Choice, changes: Tree) -> None:
    if not (queues := engine.core.queues).open_to_all:
        for original in filter(None, map(engine.store.job, choice.ids)):
            queues.require_enabled(queues.of(original))
            check_access(queues.of(original), original.userid)
    if engine.core.users.are_limited:
        engine.core.users.check_reruns(filter(None, map(engine.store.job, choice.ids)))
    # Only the first slice is checked, to avoid reading every job twice. A later job whose
    # deadline has passed is rerun, and fails at once.
    redrafter = Redrafter(engine.store.jobspecs, changes)
    for original in filter(None, map(engine.store.job, choice.ids[:_SLICE_JOBS])):
        is_resized = changes and choice.is_meant(original)
        engine.core.workflows.check_rerun(redrafter.draft(original) if is_resized else original)


def _rerun_all(
    engine: Engine, ids: list[int], choice: _Choice, changes: Tree, by_owner: bool
) -> Iterator[tuple[int, int]]:
    redrafter = Redrafter(engine.store.jobspecs, changes, stores=True)
    for job_id in ids:
        # Another client may have rerun or purged it meanwhile.
        original = engine.store.job(job_id)
        if original and not engine.store.workflows.replacement(job_id):
            draft = redrafter.draft(original) if changes and choice.is_meant(original) else original
            new_id = engine.core.workflows.rerun(original, EXPEDITE if by_owner else DEFAULT, draft)
            engine.store.jobspecs.copy_job(job_id, new_id, draft.template.key)
            engine.store.numbers.pass_on(job_id, new_id)
            yield job_id, new_id


def _slices(ids: list[int]) -> Iterator[list[int]]:
    return (ids[start : start + _SLICE_JOBS] for start in range(0, len(ids), _SLICE_JOBS))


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
