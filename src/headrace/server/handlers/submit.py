"""Takes in jobs. A request is checked whole before the first id is issued."""

import time
from sys import intern

from headrace.config.settings import read_settings
from headrace.core.queue.policy_choice import check_policy
from headrace.core.template import Template, default_name, read_template
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats import fastjson
from headrace.formats.tree import Tree, get_path
from headrace.model.job.urgency import parse_flags, parse_urgency
from headrace.model.jobspec.check import (
    check_command,
    check_environment,
    check_jobspec,
    check_json,
    check_label,
)
from headrace.model.jobspec.dependencies import as_uri
from headrace.model.jobspec.parts import JobspecParts, join_jobspec
from headrace.model.jobspec.shell_options import check_launch_settings
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.rpc.access import check_access
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, writes
from headrace.server.rpc.preconditions import until_running
from headrace.store.jobspecs import Jobspecs
from headrace.system.plugins import SCHEDULERS, Installed

MAX_JOBS = 1000  # of one request, which is one step


@writes(requests.Submit)
def submit(context: Context, call: Call, request: requests.Submit) -> Waiting[replies.Submitted]:
    engine = context.engine
    urgency, flags = parse_urgency(request.urgency), parse_flags(request.flags)
    # A repeat of an accepted request must succeed even in a shutdown, or its user would resubmit.
    if not engine.store.jobspecs.receipt(request.token):
        yield from until_running(context)
    jobspecs = engine.store.jobspecs
    if first := jobspecs.receipt(request.token):
        call.on_disk = engine.store.has_job(first)
        return {"first": first, "warnings": []}

    _check_parts(request)
    warnings: dict[str, None] = {}
    checked = [
        _read(engine, document, warnings, call.client.userid) for document, _ in request.templates
    ]
    if not context.ownership.settings.nest and any(t.plan.reaches_parent for t in checked):
        raise RefusedError(
            "scope=parent and ../ID work only inside a batch or alloc job; no instance encloses "
            "this one"
        )
    submitter = engine.core.jobs.get(request.submitter or 0)
    admission = engine.core.workflows.admission(
        call.client.userid, call.client.is_owner, submitter, request.existing_files
    )
    of_jobs = [checked[index] for index, _, _ in request.jobs]
    try:
        admission.check(of_jobs)
    except UnknownJobError as error:
        if context.ownership.settings.nest:
            raise UnknownJobError(f"{error}; a job of the enclosing instance is ../ID") from None
        raise
    engine.core.users.check_submit(call.client.userid, of_jobs)

    environments = _store_environments(jobspecs, request)
    templates = [
        jobspecs.add_template(template, document, environments[index])
        for template, (document, index) in zip(checked, request.templates, strict=True)
    ]
    jobs = [(templates[index], intern(default_name(command))) for index, command, _ in request.jobs]
    ids = engine.core.submit(
        jobs, call.client.userid, urgency, flags, request.throttle, submitter, request.max_fails
    )
    jobspecs.add_jobs(
        (job_id, templates[index].key, fastjson.dumps(command), copy)
        for job_id, (index, command, copy) in zip(ids, request.jobs, strict=True)
    )
    jobspecs.params.add(zip(ids, request.params, strict=False))
    if any(template.slurm for template in templates):
        _issue_numbers(engine, request, ids, templates)
    jobspecs.add_receipt(request.token, ids.start)
    if len(ids) >= 100:
        engine.bulk_submitted_at = time.monotonic()
    if any(template.timing.start_at for template in templates):
        warnings.update(dict.fromkeys(engine.core.reservation_warnings(ids)))
    if request.max_fails or any(template.dag for template in templates):
        warnings.update(dict.fromkeys(engine.core.workflows.stop_warnings(ids)))
    return {"first": ids.start, "warnings": [*warnings, *admission.warnings]}


def _issue_numbers(
    engine: Engine, request: requests.Submit, ids: range, templates: list[Template]
) -> None:
    numbers, pairs = engine.store.numbers, zip(ids, request.jobs, strict=True)
    earlier = numbers.of(request.continues) if request.continues else None
    jobs = [
        (job_id, copy, copy == asked.last_index)
        for job_id, (index, _, copy) in pairs
        if (asked := templates[index].slurm)
    ]
    numbers.issue(jobs, earlier.array if earlier else None)


def _check_parts(request: requests.Submit) -> None:
    if max(len(request.jobs), len(request.templates), len(request.environments)) > MAX_JOBS:
        raise RefusedError(f"one request may submit {MAX_JOBS:,} jobs at most")
    if any(index >= len(request.environments) for _, index in request.templates) or any(
        index >= len(request.templates) for index, _, _ in request.jobs
    ):
        raise RefusedError("malformed request: an index is out of range")
    base_of, environments = dict(request.bases), request.environments
    for index, base in base_of.items():
        if not base < index < len(environments) or base in base_of or not environments[base]:
            raise RefusedError("malformed request: a base must be an earlier, whole environment")
    for environment in environments:
        check_environment(environment or {})
    for _, command, _ in request.jobs:
        check_command(command)
    if request.params and len(request.params) != len(request.jobs):
        raise RefusedError("malformed request: params must have an entry for each job")
    for params in request.params:
        check_json(params, "attributes.system.params")


def _store_environments(jobspecs: Jobspecs, request: requests.Submit) -> list[int | None]:
    base_of, keys = dict(request.bases), list[int | None]()
    bases = set(base_of.values())
    for index, environment in enumerate(request.environments):
        if environment is None:
            keys.append(None)
        elif index in base_of:
            keys.append(jobspecs.add_variables(environment, keys[base_of[index]]))
        elif index in bases:
            keys.append(jobspecs.add_variables(environment))
        else:
            keys.append(jobspecs.add_environment(environment))
    return keys


def _read(engine: Engine, document: Tree, warnings: dict[str, None], userid: int) -> Template:
    try:
        whole = join_jobspec(JobspecParts(document, None, ["command"]))
    except (KeyError, TypeError, ValueError):
        whole = document  # too malformed to put together, as the check will say
    warnings.update(dict.fromkeys(check_jobspec(whole)))
    check_launch_settings(whole)
    template = read_template(whole)
    for dependency in template.plan.others:
        check_label(as_uri(dependency), "a dependency")
    if template.nests:
        _check_nested_config(get_path(whole, "attributes.system.shell.options.instance.config", {}))
    engine.core.queues.check_admissible(template)
    check_access(engine.core.queues.find(template.queue), userid)
    return template


def _check_nested_config(config: Tree) -> None:
    """An instance whose policy cannot be loaded would hold its nodes and start no job."""
    try:
        policy = read_settings({"config": config}).config.scheduler.policy
        check_policy(policy, Installed(SCHEDULERS))
    except FormatError as error:
        raise FormatError(f"--conf: {error}") from None
    except RefusedError as error:
        raise FormatError(f"--conf: scheduler.policy: {error}") from None
