"""Cancel, hold, release and rerun: first the question, and then the deed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from headrace.client.instance import Instance
from headrace.errors import FormatError, RefusedError
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo
from headrace.model.job.states import PENDING
from headrace.model.job.urgency import DEFAULT, HOLD
from headrace.views.markup import counted
from headrace.views.web.visit import Done, Page, Visit

_NOTE = "from the web page"
_JOBS_LISTED = 100


class Action(NamedTuple):
    past: str
    suits: Callable[[JobInfo], bool]
    suited: str  # the same in words
    effect: str


ACTIONS = {
    "hold": Action(
        "Held",
        lambda job: job.state in PENDING and job.urgency != HOLD,
        "pending jobs that are not held",
        "A held job does not start until it is released.",
    ),
    "release": Action(
        "Released",
        lambda job: job.state in PENDING and job.urgency == HOLD,
        "held jobs",
        "A released job waits for its turn, with the default urgency.",
    ),
    "rerun": Action(
        "Reran",
        lambda job: job.result is not None,
        "ended jobs",
        "A rerun is a new job, which takes the place of its original.",
    ),
    "cancel": Action(
        "Canceled",
        lambda job: job.result is None,
        "active jobs",
        "A running job gets SIGTERM, and then SIGKILL. Jobs that need its results fail too.",
    ),
}


class _Target(NamedTuple):
    verb: str
    dag: str | None  # all of its active or failed jobs, in place of `jobs`
    jobs: list[JobInfo]
    left_out: int
    back: str


def confirm(visit: Visit) -> Page:
    target = _target(visit)
    count, listed = _affected(visit.instance, target)
    # The answer acts on the jobs that were shown, though others may have come to suit meanwhile.
    chosen = [("dag", target.dag)] if target.dag else [("id", j.id.f58plain) for j in target.jobs]
    answer = [("action", target.verb), *chosen, ("back", target.back)]
    values = {"action": ACTIONS[target.verb], "count": count, "listed": listed, "answer": answer}
    return Page("confirm.html", target._asdict() | values | {"is_live": False})


def _affected(instance: Instance, target: _Target) -> tuple[int, list[JobInfo]]:
    """How many jobs there are, and the first of them."""
    first = partial(instance.jobs, limit=None, details=True)
    if target.verb == "rerun" and (target.jobs or target.dag):
        chosen = (job.id for job in target.jobs)
        ids = list(instance.preview_rerun(*chosen, failed=bool(target.dag), dag=target.dag))
        return len(ids), first(ids=ids[:_JOBS_LISTED]) if ids else []
    if target.dag:
        status = instance.dag(target.dag).status()
        return status.pending + status.running, first(dag=target.dag, limit=_JOBS_LISTED)
    return len(target.jobs), target.jobs


def perform(visit: Visit) -> Done:
    (verb, dag, jobs, left_out, back), instance = _target(visit), visit.instance
    refusals = [f"This is only for {ACTIONS[verb].suited}"] * left_out
    if verb == "rerun":
        ids = [job.id for job in jobs]
        reruns = instance.rerun_failed(dag=dag) if dag else instance.rerun(*ids) if ids else {}
        count = len(reruns)
        if reruns and back.startswith("jobs/"):  # the others are those that this job took down
            back = f"jobs/{next(iter(reruns.values())).id.f58plain}"
    elif dag:
        count = instance.dag(dag).cancel(_NOTE)
    else:
        refused = [refusal for job in jobs if (refusal := _steer(instance, verb, job.id))]
        count, refusals = len(jobs) - len(refused), refused + refusals
    notice = f"{ACTIONS[verb].past} {counted(count, 'job')}."
    if refusals:
        notice += f" Left {counted(len(refusals), 'job')} unchanged. {refusals[0]}."
    return Done(back, notice)


def _steer(instance: Instance, verb: str, job_id: JobID) -> str | None:
    """Returns why the manager refused, if it did."""
    try:
        if verb == "cancel":
            instance.job(job_id).cancel(_NOTE)
        else:
            instance.job(job_id).set_urgency(HOLD if verb == "hold" else DEFAULT)
    except RefusedError as error:
        return f"{job_id}: {error}"
    return None


def _target(visit: Visit) -> _Target:
    query = visit.query
    verb, dag, ids = query.get("action", ""), query.get("dag") or None, set(query.getlist("id"))
    known = ("cancel", "rerun") if dag else tuple(ACTIONS)
    if verb not in known:
        raise FormatError(f"{verb!r} is not an action; known: {', '.join(known)}")
    if bool(dag) == bool(ids):
        raise FormatError("choose either jobs or a DAG")
    listed = visit.instance.jobs(ids=ids, limit=None, details=True) if ids else []
    jobs = [job for job in listed if ACTIONS[verb].suits(job)]
    return _Target(verb, dag, jobs, len(ids) - len(jobs), query.get("back", "jobs"))
