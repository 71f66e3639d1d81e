"""Who may do what. A guest may make no request but those that are named here."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from headrace.config.queue_rules import QueueRules
from headrace.core.job import Job
from headrace.errors import RefusedError
from headrace.formats import fastjson
from headrace.formats.tree import Tree, get_path, set_path
from headrace.model.job.info import ROW_FIELDS
from headrace.model.job.urgency import DEFAULT, parse_urgency
from headrace.protocol import requests
from headrace.server.engine import Engine
from headrace.server.rpc.clients import Client
from headrace.system.users import group_names, username

# Open to all. Their handlers show a guest only its own jobs, or what a listing shows of others'.
_OPEN = (
    *(requests.Hello, requests.Describe, requests.DescribeQueues, requests.DescribeResources),
    *(requests.DescribeProviders, requests.DescribeShares),
    *(requests.Drain, requests.Stats, requests.Usage, requests.Journal),
    *(requests.GetJobs, requests.ListJobs, requests.LastJobs, requests.FindDag, requests.ListDags),
    *(requests.Templates, requests.GetNumbers, requests.FindNumber, requests.SortJobs),
    *(requests.GetDetails, requests.FailedRoots, requests.LastWords),
)
_ABOUT_JOBS = (
    requests.Watch,
    requests.LastChunks,
    requests.CancelJobs,
    requests.Declared,
    requests.Rerun,
    requests.GetFileStamps,
)
_USERID, _CWD, _EXCEPTION, _DEPENDENCIES, _ANNOTATIONS, _ROOT_CAUSE = map(
    ROW_FIELDS.index, ("userid", "cwd", "exception", "dependencies", "annotations", "root_cause")
)
_SIZING = ("constraints", "shell.options.per-resource")


def authorize_guest(engine: Engine, userid: int, request: requests.Request[Any]) -> None:
    if isinstance(request, requests.AboutJob):
        require_own(engine, userid, [request.id])
        _check_change(engine, request)
    elif isinstance(request, _ABOUT_JOBS):
        require_own(engine, userid, request.ids or ())
    elif isinstance(request, requests.AboutDag):
        if engine.core.workflows.dag_owner(request.dag) != userid:
            raise RefusedError("permission denied: the DAG is another user's")
    elif isinstance(request, requests.Submit):
        _check_urgency(request.urgency, DEFAULT)
        require_own(engine, userid, filter(None, [request.continues]))
        if any(get_path(t, "attributes.system.timing.start-at") for t, _ in request.templates):
            raise _for_the_owner("reserve a time with --start-at")
        if any(get_path(t, "attributes.system.overlap") for t, _ in request.templates):
            raise _for_the_owner("overlap other jobs")
        if "waitable" in request.flags:
            raise _for_the_owner("submit waitable jobs")
    elif isinstance(request, requests.UpdateJobs) and request.ids is not None:
        require_own(engine, userid, request.ids)
    elif isinstance(request, requests.SetUrgencies) and request.userid == userid:
        _check_urgency(request.urgency, DEFAULT)
    elif not (isinstance(request, _OPEN) or _concerns_only(userid, request)):
        raise _for_the_owner("do that")


def require_own(engine: Engine, userid: int, ids: Iterable[int]) -> None:
    if any(engine.user_of(job_id) not in (None, userid) for job_id in set(ids)):
        raise RefusedError("permission denied: the job is another user's")


def visible_row(stored: bytes, client: Client) -> Raw:
    """Hides the private fields of another user's job, notes too, which can quote its output."""
    if client.is_owner or (row := fastjson.loads(stored))[_USERID] == client.userid:
        return Raw(stored)
    row[_CWD], row[_DEPENDENCIES], row[_ROOT_CAUSE] = None, [], None
    for key in ("user", "metrics"):
        row[_ANNOTATIONS].pop(key, None)
    if row[_EXCEPTION]:
        row[_EXCEPTION][2] = ""
    return Raw(fastjson.dumps(row))


def visible_template(stored: bytes, client: Client) -> Raw:
    """A guest gets only what sizes a job, since several users' jobs may share the template."""
    if client.is_owner:
        return Raw(stored)
    whole = fastjson.loads(stored)
    system: Tree = {}
    for path in _SIZING:
        if (value := get_path(whole, f"attributes.system.{path}")) is not None:
            set_path(system, path, value)
    tasks = [{"slot": task["slot"], "count": task["count"]} for task in whole["tasks"]]
    sizing = {"resources": whole["resources"], "tasks": tasks, "attributes": {"system": system}}
    return Raw(fastjson.dumps(sizing))


def check_access(rules: QueueRules, userid: int) -> None:
    users, groups = rules.access.allow_user, rules.access.allow_group
    if users is None and groups is None:
        return
    if username(userid) not in (users or ()) and group_names(userid).isdisjoint(groups or ()):
        queue = f"the queue {rules.name}".rstrip()
        raise RefusedError(f"{queue} is not open to {username(userid)}")


def check_may_update(job: Job) -> None:
    """For a guest's own job."""
    if job.running:
        raise _for_the_owner("update a running job")  # reservations depend on its time limit


def _concerns_only(userid: int, request: requests.Request[Any]) -> bool:
    if isinstance(request, requests.CancelAll | requests.UpdateJobs):
        return request.userid == userid
    return (
        isinstance(request, requests.ClearSymbol | requests.SendMessage) and not request.is_global
    )


def _check_change(engine: Engine, request: requests.AboutJob[Any]) -> None:
    job = engine.core.jobs.get(request.id)
    if job and isinstance(request, requests.SetUrgency):
        _check_urgency(request.urgency, max(DEFAULT, job.urgency))
    if job and isinstance(request, requests.Update):
        check_may_update(job)
    if isinstance(request, requests.Suspend | requests.Resume):
        # It would keep its memory and GPUs past any limit, and get its cores ahead of the queue.
        raise _for_the_owner("suspend or resume a job")


def _check_urgency(urgency: int, most: int) -> None:
    if parse_urgency(urgency) > most:
        raise _for_the_owner(f"raise urgency past {most}")


def _for_the_owner(what: str) -> RefusedError:
    return RefusedError(f"permission denied: only the instance's owner may {what}")
