"""Builds a jobspec from a command, options, and what the submitting process has around it."""

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, TypedDict

from headrace.client.link.address import PathLike
from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.rlimits import PROPAGATED_RLIMITS
from headrace.formats.tree import Tree, copied, set_path
from headrace.model.jobspec.sizing import Size, size_job
from headrace.system.limits import soft_limits

# What describes a surrounding job would be false of the new one.
_OWN_JOB_PREFIXES = (
    "FLUX_JOB_",
    "FLUX_TASK_",
    "HEADRACE_TAG",
    "HEADRACE_NODE_",
    "HEADRACE_ATT",
    "HEADRACE_WARNING_",
    "SLURM_",
    "SLURMD_",
    "SRUN_",
    "PMI_",
    "PMIX_",
)
_OF_PARALLEL_TASKS = (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
)
_WORKFLOW_OPTIONS = (
    *("makes", "needs", "updates", "dependencies", "begin_time", "dag"),
    *("retries", "retry_on", "retry_delay", "on_output"),
)
_ELASTIC_OPTIONS = (
    *("malleable", "weight", "on_resize", "grace", "reclaimable_after", "or_shapes"),
    *("preemptible_after", "requeue", "start_at", "if_late", "start_by", "finish_by", "kill_at"),
)

Names = str | Sequence[str] | None


class JobOptions(TypedDict, total=False):
    """The keywords of `Jobspec.from_command` and `Instance.submit`. None means the default."""

    ntasks: int | str | None
    nodes: int | str | None
    cores_per_task: int | None
    gpus_per_task: int | None
    cores: int | None
    tasks_per_node: int | None
    tasks_per_core: int | None
    gpus_per_node: int | None
    exclusive: bool
    shape: str | None  # RFC 46, in the place of all the above
    mem: str | int | None  # for each slot: text such as "4G", or bytes
    resources: Mapping[str, int] | None  # units of counted pools
    requires: Names  # constraints, such as "ssd and not host:node3"
    taskmap: str | None
    signal: str | None  # a warning before the time limit, such as "USR1@60s"
    time_limit: float | str | None  # seconds, or text with a unit such as "90s" or "1:30:00"
    name: str | None
    queue: str | None
    bank: str | None
    cwd: PathLike | None
    env: Mapping[str, str] | None  # the whole environment, as in `subprocess`
    rlimits: Mapping[str, int] | None
    input: PathLike | None
    output: PathLike | None
    error: PathLike | None
    label_io: bool
    unbuffered: bool
    makes: Names
    needs: Names
    updates: Names
    dependencies: Names  # URIs, such as f"afterok:{job.id}"
    begin_time: float | None  # seconds since the epoch
    dag: str | None
    retries: int | None
    retry_on: str | Iterable[int] | None
    retry_delay: float | str | None
    on_output: Names  # rules, such as "listening=emit:server"
    malleable: bool | None
    weight: float | None
    on_resize: Literal["tasks", "notify", "restart"] | None
    grace: float | str | None
    reclaimable_after: float | str | None
    or_shapes: Names  # equivalent requests, in RFC 46
    preemptible_after: float | str | None
    requeue: bool | None
    start_at: float | None  # this and the other moments are seconds since the epoch
    if_late: Literal["run", "cancel"] | None
    start_by: float | None
    finish_by: float | None
    kill_at: float | None
    options: Mapping[str, Any] | None  # as -o
    attributes: Mapping[str, Any] | None  # as --setattr


def build_template(options: JobOptions) -> Tree:
    """The jobspec without its command and environment."""
    if unknown := options.keys() - JobOptions.__annotations__.keys():
        known = ", ".join(JobOptions.__annotations__)
        raise TypeError(f"{min(unknown)!r} is not a job option; known: {known}")
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    sizing = size_job(Size(**{key: given[key] for key in Size._fields if key in given}))

    system: Tree = {"duration": _seconds(given.get("time_limit", 0))}
    if "name" in given:
        system["job"] = {"name": given["name"]}
    system |= {key: given[key] for key in ("queue", "bank") if key in given}
    system["cwd"] = working_directory(given.get("cwd"))
    if "requires" in given:
        from headrace.model.resources.requirement import all_of, parse_query

        queries = [given["requires"]] if isinstance(given["requires"], str) else given["requires"]
        terms = [parse_query(query) for query in queries]
        system["constraints"] = all_of(terms)
    shell = _stream_options(given)
    if "signal" in given:
        from headrace.formats.signals import parse_warning

        shell["signal"] = parse_warning(str(given["signal"]))
    if "taskmap" in given:
        scheme, _, stride = given["taskmap"].partition(":")
        shell["taskmap"] = {"scheme": scheme, "value": stride}
    if sizing.per_resource:
        shell["per-resource"] = sizing.per_resource
    if rlimits := given.get("rlimits", soft_limits(PROPAGATED_RLIMITS)):
        shell["rlimit"] = dict(rlimits)
    for key, value in given.get("options", {}).items():
        set_path(shell, key, copied(value))
    system["shell"] = {"options": shell}
    if not given.keys().isdisjoint(_WORKFLOW_OPTIONS):
        from headrace.client.jobspec.workflow_options import workflow_attributes

        system |= workflow_attributes(given)
    if not given.keys().isdisjoint(_ELASTIC_OPTIONS):
        from headrace.client.jobspec.elastic_options import elastic_attributes

        system |= elastic_attributes(given)

    attributes = {"system": system}
    for key, value in given.get("attributes", {}).items():
        set_path(attributes, attribute_path(key), copied(value))
    return {
        "resources": sizing.resources,
        "tasks": [{"slot": sizing.slot, "count": sizing.task_count}],
        "attributes": attributes,
        "version": 1,
    }


def nest_options(config: Tree, *, waits: bool, program: bool = True) -> Tree:
    """The shell options of a job that holds an instance."""
    nest = {"waits": waits, "program": program, "config": config}
    return {"instance": nest, "per-resource": {"type": "node", "count": 1}}


def attribute_path(key: str) -> str:
    """Where a --setattr key goes, below `attributes`."""
    key = key.removeprefix("attributes.")
    if key.startswith("."):
        return key[1:]
    return key if key.partition(".")[0] in ("system", "user") else f"system.{key}"


def working_directory(path: PathLike | None = None) -> str:
    try:
        return os_text(os.path.abspath(path or os.getcwd()))
    except FileNotFoundError:
        raise FormatError(
            "the current directory has been deleted; change to another, or give --cwd"
        ) from None


def inherited_environment() -> dict[str, str]:
    """Shared between calls, so it must not be changed."""
    # Decoding the environment costs more than all the rest of a jobspec.
    return _decoded(tuple(getattr(os.environ, "_data", os.environb).items()))


def os_text(value: PathLike | bytes) -> str:
    """An argument or a path, as text whose UTF-8 is the bytes that this process would use."""
    if type(value) is str and (value.isascii() or sys.getfilesystemencoding() == "utf-8"):
        return value
    try:
        return os.fsencode(value).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # never came from the system, so it is meant as it stands
        return str(value)
    except TypeError:
        raise FormatError(f"{value!r} must be a string or a path") from None


@lru_cache(maxsize=1)
def _decoded(variables: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    decoded = {os_text(name): os_text(value) for name, value in variables if name}
    for name in _OF_PARALLEL_TASKS if "HEADRACE_TAG" in decoded and "WORLD_SIZE" in decoded else ():
        decoded.pop(name, None)
    return {key: value for key, value in decoded.items() if not key.startswith(_OWN_JOB_PREFIXES)}


def _seconds(limit: float | str) -> float:
    if isinstance(limit, str):
        return duration.parse_time_limit(limit)
    if not isinstance(limit, int | float) or not limit >= 0:
        raise FormatError(f"time_limit must be a number of seconds, 0 or more, not {limit!r}")
    return 0 if limit == math.inf else limit


def _stream_options(given: dict[str, Any]) -> Tree:
    shell: Tree = {}
    for key, stream in (("input", "stdin"), ("output", "stdout"), ("error", "stderr")):
        if key in given:
            file: Tree = {"type": "file", "path": os_text(given[key])}
            if given.get("label_io") and key != "input":
                file["label"] = True
            set_path(shell, f"{'input' if key == 'input' else 'output'}.{stream}", file)
    if given.get("unbuffered"):
        set_path(shell, "output.stdout.buffer.type", "none")
        set_path(shell, "output.stderr.buffer.type", "none")
        set_path(shell, "output.batch-timeout", 0.05)
        set_path(shell, "input.batch-timeout", 0.0)
    return shell
