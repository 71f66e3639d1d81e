"""The causes of failures as text and as JSON, each with what to do about it."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.client.failures import KILLED, FailureCause
from headrace.formats import duration
from headrace.formats.sizes import encode_size
from headrace.formats.text import plural
from headrace.model.job.info import JobInfo
from headrace.views.fields import job_as_json
from headrace.views.ids import shown

_CAUSES_SHOWN = 20
_IDS_SPELLED_OUT = 3
_COMMAND_WIDTH = 200


def describe_command(job: JobInfo) -> str:
    """Its index and command, cut to a length that suits a sentence. It needs the job's details."""
    command = shlex.join(job.command or ())
    if len(command) > _COMMAND_WIDTH:
        command = command[: _COMMAND_WIDTH - 3] + "..."
    return ("" if job.cc is None else f"copy {job.cc} of ") + f"`{command}`"


def failures_as_lines(causes: Sequence[FailureCause], asked: str) -> Iterator[str]:
    """`asked` is the command that listed them, to which `--cause` can be added."""
    if not causes:
        yield "no job has failed, apart from any that were rerun"
        return
    count, more = sum(len(c.jobs) for c in causes), sum(c.took_down for c in causes)
    knock_on = f", and {more} more never ran because of that" if more else ""
    yield f"{plural(count, 'job')} failed, with {plural(len(causes), 'cause')}{knock_on}"
    for number, cause in enumerate(causes[:_CAUSES_SHOWN], 1):
        job = cause.example
        yield ""
        yield f"{number}. {plural(len(cause.jobs), 'job')} {cause.summary}"
        if cause.node:
            yield f"   all ran on {cause.node}"
        if cause.took_down:
            yield f"   took down {plural(cause.took_down, 'other job')}"
        yield f"   example: {shown(job.id)} ({job.name})" + (
            f", {describe_command(job)}" if job.command else ""
        )
        if cause.example_message != cause.message:
            yield f"            {cause.example_message}"
        yield f"   next:    {_advice(cause, asked)}"
    if rest := causes[_CAUSES_SHOWN:]:
        jobs = plural(sum(len(cause.jobs) for cause in rest), "job")
        yield ""
        yield f"and {plural(len(rest), 'rarer cause')} of {jobs}; --json lists them all"


def failures_as_json(causes: Sequence[FailureCause], asked: str) -> dict[str, Any]:
    return {
        "failed": sum(len(cause.jobs) for cause in causes),
        "knock_on": sum(cause.took_down for cause in causes),
        "causes": [
            {
                "count": len(cause.jobs),
                **{key: getattr(cause, key) for key in ("summary", "kind", "exit_code", "message")},
                "took_down": cause.took_down,
                "node": cause.node,
                "example": job_as_json(cause.example),
                "example_message": cause.example_message,
                "advice": _advice(cause, asked),
                "jobs": list(map(shown, cause.jobs)),
            }
            for cause in causes
        ],
    }


def _advice(cause: FailureCause, asked: str) -> str:
    job, few = cause.example, len(cause.jobs) <= _IDS_SPELLED_OUT
    # Not by its number, which changes as soon as an earlier cause is rerun.
    ids = " ".join(map(shown, cause.jobs)) if few else f"$({asked} --cause={shown(job.id)})"

    def rerun(*flags: str) -> str:
        return f"`{' '.join(('headrace rerun', *flags, ids))}`"

    if cause.kind == "timeout" and job.duration:
        return f"allow more time: {rerun('-t', duration.encode(math.ceil(2 * job.duration)))}"
    if cause.kind == "oom" or cause.exit_code == KILLED:
        opening = "allow" if cause.kind == "oom" else "if the kernel was the killer, allow"
        return f"{opening} more memory: " + rerun(
            f"--mem={encode_size(2 * job.mem) if job.mem else 'auto'}"
        )
    if cause.kind in ("cancel", "preempt", "allocation-end"):
        return f"run again: {rerun()}"
    if job.exception and job.exception.note.startswith("node failure"):
        return f"run again, since the node was at fault: {rerun()}"
    if cause.kind == "exec" or cause.exit_code in (126, 127):
        look = "check the program and the files that it needs"
    else:
        look = f"read `headrace {'logs' if job.t_run else 'why'} {shown(job.id)}`"
    if cause.node:
        look += f", drain {cause.node} if it is at fault"
    return f"{look}, and after a fix {rerun()}"
