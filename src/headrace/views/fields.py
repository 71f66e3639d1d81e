"""The fields that a format string may name, and a job as JSON, both as flux-jobs(1) has them."""

import json
import re
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.jobid import ENCODINGS, JobID
from headrace.formats.tree import get_path
from headrace.model.job.details import JobDetails
from headrace.model.job.info import JobInfo, has_details
from headrace.model.job.outcome import signal_name
from headrace.model.job.states import (
    ABBREVIATIONS,
    DEPEND,
    PENDING,
    PRIORITY,
    RUN,
    SCHED,
    Result,
    State,
)
from headrace.system.users import username
from headrace.views.ids import id_writer, with_ids_shown


class Field(NamedTuple):
    heading: str
    value: Callable[[Any], Any]  # of a job, or another kind of row; None if it has none
    order: Callable[[Any], Any] | None = None  # what a row sorts by, if not by its value


NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)

_write_id = cache(id_writer)


def show_ids_in_f58() -> None:
    """From now on `{id}` is written as Flux writes it. It still sorts as a number."""
    FIELDS["id"] = Field("JOBID", lambda job: _F58Number(job.id))


class _F58Number(int):
    def __str__(self) -> str:
        return _write_id()(JobID(int(self)))

    def __format__(self, layout: str) -> str:
        return format(int(self) if layout.endswith(tuple("bdoxX")) else str(self), layout)


def runtime(job: JobInfo) -> float:
    return max(0.0, (job.t_cleanup or time.time()) - job.t_run) if job.t_run else 0.0


def _remaining(job: JobInfo) -> float:
    now = job.suspended_since or time.time()
    return max(0.0, job.expiration - now) if job.expiration and job.state is RUN else 0.0


def _contextual_info(job: JobInfo) -> str | None:
    if job.state is PRIORITY:
        return "priority-wait"
    if job.state is DEPEND:
        return with_ids_shown("depends:" + ",".join(job.dependencies))
    if job.state is not SCHED:
        return (
            f"{job.activity}:{job.nodelist}"
            if job.activity in ("growing", "shrinking", "suspended")
            else job.nodelist
        )
    sched = job.annotations.get("sched", {})
    words = ["held" if job.priority == 0 else sched.get("reason")]
    if job.attempt and job.priority:
        retries = job.attempt - job.annotations.get("free_requeues", 0)
        again = f"retry:{retries}" if retries else "requeued"
        words = [again, *(word for word in words if word != "retry-delay")]
    if estimate := sched.get("t_estimate"):
        left = estimate - time.time()
        words.append(f"eta:{duration.encode(left)}" if left > 1 else "eta:now")
    return ",".join(filter(None, words))


def _inactive_reason(job: JobInfo) -> str | None:
    if job.result is None:
        return None
    if job.exception and job.exception.severity == 0:
        kind, _, note = job.exception
        if kind == "timeout":
            return "Timeout"
        if kind == "cancel":
            return f"Canceled: {note}" if note else "Canceled"
        return f"Exception: type={kind} note={note}"
    return signal_name((job.returncode or 0) - 128) or f"Exit {job.returncode}"


def _exception(part: str, job: JobInfo) -> Any:
    return job.exception and getattr(job.exception, part)


def _annotation(path: str, job: JobInfo) -> Any:
    value = get_path(job.annotations, path) if path else job.annotations
    if isinstance(value, dict | list):
        return json.dumps(value) if value else None
    return value


_EMOJI = dict(zip((*State, *Result), "🌱🔗🔢⏳🏃🧹🏁✅❌🚫⌛", strict=True))
_TIMES = ("t_submit", "t_depend", "t_priority", "t_sched", "t_run", "t_cleanup", "t_inactive")
_PLAIN = (
    *("userid", "state", "result", "status", "name", "cwd", "queue", "project", "bank", "duration"),
    *("ntasks", "ncores", "nnodes", "ranks", "nodelist", "success", "attempt", "max_rss"),
    "cpu_time",
    "dag",
    "alternative",
    *("fate", "core_seconds", "gpu_seconds", "node_seconds", "activity", "epilog_seconds"),
    *("peak_mem", "cpu_efficiency", "gpu_utilization", "peak_gpu_mem"),
)

FIELDS: dict[str, Field] = {
    **{name: Field(name.upper(), attrgetter(name)) for name in _PLAIN},
    **{
        name: Field(name.upper(), partial(lambda name, job: getattr(job, name) or 0.0, name))
        for name in (*_TIMES, "expiration")
    },
    **{f"id.{name}": Field("JOBID", attrgetter(f"id.{name}")) for name in ENCODINGS},
    "id": Field("JOBID", lambda job: int(job.id)),
    "id.f58": Field("JOBID", lambda job: _write_id()(job.id)),
    "root_cause": Field("ROOT-CAUSE", lambda job: job.root_cause and _write_id()(job.root_cause)),
    "rerun_of": Field("RERUN-OF", lambda job: job.rerun_of and _write_id()(job.rerun_of)),
    "username": Field("USER", lambda job: username(job.userid)),
    "urgency": Field("URG", attrgetter("urgency")),
    "priority": Field("PRI", attrgetter("priority")),
    "waitstatus": Field("WSTATUS", attrgetter("waitstatus")),
    "returncode": Field("RC", attrgetter("returncode")),
    "dependencies": Field("DEPENDENCIES", lambda job: ",".join(job.dependencies)),
    "state_single": Field("S", lambda job: ABBREVIATIONS[job.state]),
    "status_abbrev": Field("ST", lambda job: ABBREVIATIONS[job.status]),
    "result_abbrev": Field("RS", lambda job: job.result and ABBREVIATIONS[job.result]),
    "status_emoji": Field("STATUS", lambda job: _EMOJI[job.status]),
    "state_emoji": Field("STATE", lambda job: _EMOJI[job.state]),
    "result_emoji": Field("RESULT", lambda job: job.result and _EMOJI[job.result]),
    "runtime": Field("RUNTIME", runtime),
    "t_remaining": Field("T_REMAINING", _remaining),
    "contextual_time": Field(
        "TIME", lambda job: job.duration if job.state in PENDING else runtime(job)
    ),
    "contextual_info": Field("INFO", _contextual_info),
    "inactive_reason": Field("INACTIVE-REASON", _inactive_reason),
    "exception.occurred": Field("EXCEPTION-OCCURRED", lambda job: job.exception is not None),
    **{
        f"exception.{part}": Field(f"EXCEPTION-{part.upper()}", partial(_exception, part))
        for part in ("type", "severity", "note")
    },
}


def _parameter(name: str, job: JobInfo) -> Any:
    value = job.params.get(name)
    return compact(value) if isinstance(value, dict | list) else value


def _parameter_order(name: str, job: JobInfo) -> Any:
    """A table's cells are text, in which 10 would come before 9."""
    value = _parameter(name, job)
    return float(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value


def _pairs(values: dict[str, Any]) -> str | None:
    texts = {k: v if isinstance(v, str) else compact(v) for k, v in values.items()}
    return " ".join(f"{name}={shlex.quote(text)}" for name, text in texts.items()) or None


# Headrace's own, which the `flux` module lacks. See `needs_details`.
MORE_FIELDS: dict[str, Field] = {
    "command": Field("COMMAND", lambda job: job.command and shlex.join(job.command)),
    **{name: Field(name.upper(), attrgetter(name)) for name in ("cc", "output", "mem", "ngpus")},
    "params": Field("PARAMS", lambda job: _pairs(job.params)),
    "rerun_as": Field("RERUN-AS", lambda job: job.rerun_as and _write_id()(job.rerun_as)),
    "metrics": Field("METRICS", lambda job: _pairs(job.metrics)),
}


def needs_details(names: Iterable[str]) -> bool:
    """Whether any of these fields, sort keys or JSON keys is more than a job's row holds."""
    return any(name.removeprefix("-").partition(".")[0] in JobDetails._fields for name in names)


def find_field(name: str) -> Field:
    if name in FIELDS:
        return FIELDS[name]
    group, _, key = name.partition(".")
    if key and group == "metrics":
        return Field(key.upper(), lambda job: job.metrics.get(key))
    if key and group == "params":
        return Field(key.upper(), partial(_parameter, key), partial(_parameter_order, key))
    if group in ("annotations", "sched", "user"):
        path = name.removeprefix("annotations").lstrip(".")
        return Field((path or name).upper(), partial(_annotation, path))
    return field_among(FIELDS | MORE_FIELDS, name, "`headrace jobs -o help` lists them")


def field_among(fields: dict[str, Field], name: str, cure: str = "") -> Field:
    if name in fields:
        return fields[name]
    from difflib import get_close_matches

    near = get_close_matches(name, fields, n=1)
    cure = f"did you mean {near[0]}?" if near else cure or f"known: {', '.join(fields)}"
    raise FormatError(f"there is no field {name!r}; {cure}")


_COPIED = ("id", "urgency", "priority", "waitstatus", "returncode", "expiration", *_PLAIN, *_TIMES)
JSON_KEYS = (
    *_COPIED,
    *("jobid", "root_cause", "rerun_of", "username", "runtime", "t_remaining"),
    *("dependencies", "annotations", "exception"),
)


def checked_json_keys(keys: Sequence[str]) -> list[str]:
    """For `job_as_json`, to which none means all."""
    if unknown := set(keys) - {*JSON_KEYS, *MORE_FIELDS, "all"}:
        known = ", ".join((*JSON_KEYS, *MORE_FIELDS))
        raise FormatError(f"there is no attribute {min(unknown)!r}; known: {known}")
    return [] if "all" in keys else list(keys)


def job_as_json(job: JobInfo, keys: Sequence[str] = ()) -> dict[str, Any]:
    """What a job does not have is left out. `jobid` is the id as text, safe in any JSON reader."""
    values = {name: getattr(job, name) for name in _COPIED}
    exception = job.exception._asdict() if job.exception else {}
    values |= {
        "jobid": _write_id()(job.id),
        **{name: FIELDS[name].value(job) for name in ("root_cause", "rerun_of", "username")},
        "runtime": runtime(job) if job.t_run else None,
        "t_remaining": _remaining(job) or None,
        "dependencies": job.dependencies,
        "annotations": job.annotations,
        "exception": {"occurred": bool(exception), **exception},
        "metrics": job.metrics or None,
    }
    if has_details(job):
        values |= {name: getattr(job, name) for name in JobDetails._fields}
        values["params"] = values["params"] or None
        values["rerun_as"] = MORE_FIELDS["rerun_as"].value(job)
    chosen = ("id", "jobid", *keys) if keys else values
    return {name: values[name] for name in chosen if values.get(name) is not None}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
