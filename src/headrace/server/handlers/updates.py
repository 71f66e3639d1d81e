"""Requests that change what jobs ask for."""

from collections.abc import Generator, Hashable
from functools import partial

from headrace.core.job import Job
from headrace.core.sizing.updating import check_values
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats import fastjson
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.formats.tree import Tree
from headrace.model.job.states import PENDING
from headrace.model.jobspec.check import check_label
from headrace.model.jobspec.updates import DURATION_PATH, QUEUE_PATH, resolve_updates
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.rpc.access import check_access, check_may_update
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, writes

_SLICE_JOBS = 500
_JOBS_NAMED, _CAUSES_NAMED = 3, 3
_MOST_BYTES = 2**26  # of one request's updates, over all its jobs

_Refusals = dict[str, list[int]]  # the jobs, by the cause


@writes(requests.Update)
def update(context: Context, call: Call, request: requests.Update) -> replies.Done:
    job = context.engine.active_job(request.id)
    _check_values(request.updates)
    _check_rights(context.engine, job, request.updates)
    call.client.quotas.rates.spend(job.id, "updates", len(fastjson.dumps(request.updates)))
    context.engine.core.controls.update(job, request.updates)
    return {}


@writes(requests.UpdateJobs)
def update_jobs(
    context: Context, call: Call, request: requests.UpdateJobs
) -> Waiting[replies.Count]:
    """Checks every job before it changes any. No job starts meanwhile."""
    engine, given = context.engine, request.updates
    _check_values(given | {DURATION_PATH: 0} if _is_relative(given) else given)
    ids, size = _selected(engine, call, request), len(fastjson.dumps(given))
    if size > 1024 and size * len(ids) > _MOST_BYTES:
        raise RefusedError(f"the changes are too long to store with each of {len(ids):,} jobs")
    if ids:
        call.client.quotas.rates.spend(ids[0], "updates", size)
    each_job = partial(_for_each, engine, call, request, ids)
    engine.scheduling_holds += 1
    try:
        if refusals := (yield from each_job(applies=False)):
            raise RefusedError(f"no job was updated, because of {_describe(refusals)}")
        if QUEUE_PATH in given:
            jobs = filter(None, map(engine.core.jobs.get, ids))
            engine.core.users.check_move(jobs, given[QUEUE_PATH])
        # Only what has happened between the slices can bring a refusal now.
        if not request.dry_run and (refusals := (yield from each_job(applies=True))):
            raise RefusedError(f"the jobs were updated, except for {_describe(refusals)}")
    finally:
        engine.scheduling_holds -= 1
    return {"count": len(ids)}


def _selected(engine: Engine, call: Call, request: requests.UpdateJobs) -> list[int]:
    if request.ids is not None:
        return sorted(set(request.ids))
    owner = call.client.userid if request.userid is None else request.userid
    dag = None if request.dag is None else engine.core.workflows.find_dag(owner, request.dag)
    return [
        job.id
        for job in engine.core.jobs.values()
        if job.state in PENDING and request.userid in (None, job.userid)
        if dag in (None, job.dag) and request.name in (None, job.name)
    ]


def _for_each(
    engine: Engine, call: Call, request: requests.UpdateJobs, ids: list[int], applies: bool
) -> Generator[Hashable, None, _Refusals]:
    refusals: _Refusals = {}
    for number, job_id in enumerate(ids, 1):
        try:
            # That a job has ended is worth a refusal only if it was named, and nothing is changed.
            if job_id in engine.core.jobs or not (applies or request.ids is None):
                job, controls = engine.active_job(job_id), engine.core.controls
                updates = _updates_for(engine, call, job, request.updates)
                (controls.update if applies else controls.check_update)(job, updates)
        except (RefusedError, FormatError, UnknownJobError) as error:
            refusals.setdefault(str(error), []).append(job_id)
        if number % _SLICE_JOBS == 0:
            yield NEXT_STEP
    return refusals


def _updates_for(engine: Engine, call: Call, job: Job, given: Tree) -> Tree:
    if not call.client.is_owner:
        check_may_update(job)
    updates = resolve_updates(given, lambda: job.duration) if _is_relative(given) else given
    _check_rights(engine, job, updates)
    return updates


def _is_relative(updates: Tree) -> bool:
    return isinstance(updates.get(DURATION_PATH), str)


def _describe(refusals: _Refusals) -> str:
    phrases = []
    for cause, ids in list(refusals.items())[:_CAUSES_NAMED]:
        more = f" and {len(ids) - _JOBS_NAMED:,} more" if ids[_JOBS_NAMED:] else ""
        phrases.append(f"{', '.join(str(JobID(key)) for key in ids[:_JOBS_NAMED])}{more} ({cause})")
    if others := sum(map(len, list(refusals.values())[_CAUSES_NAMED:])):
        phrases.append(plural(others, "other job"))
    return ", and ".join(phrases)


def _check_values(updates: Tree) -> None:
    for path, value in updates.items():
        check_label(value, path)
    check_values(updates)


def _check_rights(engine: Engine, job: Job, updates: Tree) -> None:
    if QUEUE_PATH in updates:
        check_access(engine.core.queues.find(updates[QUEUE_PATH]), job.userid)
    engine.core.users.check_update(job, updates)
