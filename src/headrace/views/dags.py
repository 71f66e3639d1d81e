"""A DAG's status, in words and as JSON."""

import shlex
from typing import Any

from headrace.client.dags import CAUSES_LISTED, DagStatus
from headrace.client.instance import Instance
from headrace.formats.text import plural, printable
from headrace.model.job.fates import FATES
from headrace.model.job.info import JobInfo
from headrace.model.job.outcome import is_by_max_fails
from headrace.views.fields import job_as_json
from headrace.views.gather.detail import why_of
from headrace.views.ids import with_ids_shown

COUNTS = ("pending", "running", *FATES)

_CAUSES_EXPLAINED = 20


def state_of(status: DagStatus) -> str:
    if status.done:
        return "completed" if status.success else "failed"
    return "open" if status.t_closed is None else "closed"


def describe_dag(instance: Instance, status: DagStatus) -> str:
    counts = (f"{n} {key.replace('_', '-')}" for key in COUNTS if (n := getattr(status, key)))
    total = plural(status.total, "job")
    lines = [f"{printable(status.name)}: {state_of(status)}, {total}: {', '.join(counts)}"]
    if status.root_causes:
        lines.append("root causes:")
    causes = [cause for cause in status.root_causes if not is_by_max_fails(cause.job.exception)]
    for job, took_down in causes[:_CAUSES_EXPLAINED]:
        effect = f"; it took down {plural(took_down, 'job')}" if took_down else ""
        lines.append(f"  {_why(instance, job)}{effect}")
    if len(causes) > _CAUSES_EXPLAINED:
        lines.append(f"  and more, {_where_all_are(status)}")
    if len(causes) < len(status.root_causes):
        cure = f"`headrace rerun --failed --canceled {_flag(status)}` takes it up again"
        lines.append(f"  --max-fails has stopped the DAG; {cure}")
    return "\n".join(lines)


def dag_as_json(instance: Instance, status: DagStatus) -> dict[str, Any]:
    causes = [
        job_as_json(job) | {"took_down": took_down, "why": _why(instance, job)}
        for job, took_down in status.root_causes
    ]
    cut = {"root_causes_cut": True} if _is_cut(status) else {}
    return dag_summary(status) | {"root_causes": causes} | cut


def dag_summary(status: DagStatus) -> dict[str, Any]:
    times = {"t_open": status.t_open, "t_closed": status.t_closed}
    counts = {key: getattr(status, key) for key in ("total", *COUNTS)}
    return {
        "name": status.name,
        "state": state_of(status),
        **times,
        **counts,
        "number": status.number,
    }


def _flag(status: DagStatus) -> str:
    """For a command to copy. A later DAG may have taken the bare name."""
    return "--dag=" + printable(shlex.quote(f"{status.name}#{status.number}"))


def _why(instance: Instance, job: JobInfo) -> str:
    return with_ids_shown(why_of(instance, job))


def _is_cut(status: DagStatus) -> bool:
    """Whether some of the jobs that went wrong are not accounted for by the causes listed."""
    listed = sum((job.dag == status.name) + took_down for job, took_down in status.root_causes)
    is_full = len(status.root_causes) == CAUSES_LISTED
    return is_full and listed < status.failed + status.canceled + status.knock_on


def _where_all_are(status: DagStatus) -> str:
    if _is_cut(status):
        return f"which `headrace jobs -a --count=0 {_flag(status)}` lists"
    return "which --json lists"
