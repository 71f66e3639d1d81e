"""Cancel, hold, release and rerun: first the question, and then the deed."""

from collections.abc import Callable
from typing import NamedTuple

from headrace.client.instance import Instance, pool_of
from headrace.errors import FormatError, RefusedError
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo
from headrace.model.job.states import PENDING
from headrace.model.job.urgency import DEFAULT, HOLD
from headrace.protocol import requests
from headrace.views.markup import counted
from headrace.views.web.visit import Done, Page, Visit

_NOTE = "from the web page"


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
    target, instance = _target(visit), visit.instance
    count = len(target.jobs)
    if target.verb == "rerun" and (target.jobs or target.dag):
        ids = None if target.dag else [job.id for job in target.jobs]
        request = requests.Rerun(ids=ids, dag=target.dag, canceled=False, dry_run=True)
        count = len(pool_of(instance).call(request)["reruns"])
    elif target.dag:
        status = instance.dag(target.dag).status()
        count = status.pending + status.running
    # The answer acts on the jobs that were shown, though others may have come to suit meanwhile.
    chosen = [("dag", target.dag)] if target.dag else [("id", j.id.f58plain) for j in target.jobs]
    answer = [("action", target.verb), *chosen, ("back", target.back)]
    values = {"action": ACTIONS[target.verb], "count": count, "answer": answer, "is_live": False}
    return Page("confirm.html", target._asdict() | values)


def perform(visit: Visit) -> Done:
    (verb, dag, jobs, left_out, back), instance = _target(visit), visit.instance
    refusals = [f"This is only for {ACTIONS[verb].suited}"] * left_out
    if verb == "rerun":
        ids = [job.id for job in jobs]
        reruns = instance.rerun_failed(dag=dag) if dag else instance.rerun(*ids) if ids else {}
        count = len(reruns)
        if len(ids) == 1 and ids[0] in reruns and back.startswith("jobs/"):
            back = f"jobs/{reruns[ids[0]].id.f58plain}"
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
