"""From the flags of a submit to its jobspec."""

import os
import re
from typing import Any, cast

from headrace.cli.console import Args, UsageError, comma_list, read_id
from headrace.client.jobspec.building import (
    JobOptions,
    build_template,
    inherited_environment,
    os_text,
)
from headrace.client.submission import Submission
from headrace.errors import FormatError
from headrace.formats.text import json_or_text, parse_json
from headrace.formats.tree import Tree
from headrace.model.job.urgency import DEFAULT, parse_flags, parse_urgency
from headrace.model.jobspec.parts import JobspecParts
from headrace.model.jobspec.sizing import COUNTS

_PASSED_ON = (
    "time_limit",
    "requires",
    "taskmap",
    "signal",
    "queue",
    "bank",
    "cwd",
    "input",
    "output",
    "error",
    "makes",
    "needs",
    "updates",
    "dag",
    "retry_on",
    "retry_delay",
    "on_output",
    "on_resize",
    "grace",
    "reclaimable_after",
    "preemptible_after",
    "if_late",
)
_MOMENTS = ("begin_time", "start_at", "start_by", "finish_by", "kill_at")


def translate(args: Args) -> Submission:
    if not args.command:
        raise UsageError("name a command to run, as in `headrace run hostname`")
    options: dict[str, Any] = {key: getattr(args, key) for key in _PASSED_ON}
    options |= {key: _number(getattr(args, key)) for key in COUNTS}
    options |= {"exclusive": args.exclusive, "shape": args.resources_shape, "mem": args.mem}
    if args.resource:
        pairs = [text.partition("=") for text in comma_list(args.resource)]
        if len({name for name, _, _ in pairs}) < len(pairs):
            raise UsageError("--resource names a pool twice; give the sum once")
        options["resources"] = {name: _number(n) if equals else 1 for name, equals, n in pairs}
    options |= {"label_io": args.label_io, "unbuffered": args.unbuffered}
    options |= {"retries": _number(args.retries), "dependencies": args.dependency}
    if args.dependency and "FLUX_JOB_ID" in os.environ:
        options["dependencies"] = list(map(_with_own_id, args.dependency))
    for key in (key for key in _MOMENTS if getattr(args, key) is not None):
        from headrace.cli.when import parse_when

        options[key] = parse_when(getattr(args, key))
    options |= {"malleable": args.malleable or None, "requeue": args.requeue or None}
    options |= {"or_shapes": args.or_shape, "weight": args.weight and json_or_text(args.weight)}
    options["name"] = args.job_name and os_text(args.job_name)
    options["options"], options["attributes"] = _settings(args.setopt), _settings(args.setattr)

    environment: Tree = inherited_environment()
    if args.env or args.rlimit or args.add_file:
        from headrace.cli.submitting import rules  # most submits need none of them

        environment, to_expand = rules.apply_env_rules(args.env or (), environment)
        if to_expand:
            options["options"]["env-expand"] = to_expand
        options["rlimits"] = rules.apply_rlimit_rules(comma_list(args.rlimit))
        if args.add_file:
            options["attributes"]["files"] = dict(map(rules.file_entry, args.add_file))

    template = build_template(cast(JobOptions, options))
    if set_directly := template["attributes"]["system"].pop("environment", None):
        if not isinstance(set_directly, dict):
            raise FormatError("--setattr=environment must be a mapping; --env sets one variable")
        environment = environment | set_directly
    parse_flags(flags := comma_list(args.flags))
    urgency = DEFAULT if args.urgency is None else parse_urgency(args.urgency)
    parts = JobspecParts(template, environment, list(map(os_text, args.command)))
    return Submission(parts, urgency, tuple(flags))


def _with_own_id(uri: str) -> str:
    """Inside a job, `self` is that job."""
    if not uri.startswith(("after", "fluid:")):
        return uri
    return re.sub(r"(?<=[:,])self(?=[,?]|$)", lambda _: read_id("self").dec, uri)


def _number(text: str | bool | None) -> object:
    """What is not a number goes on as text, to be read as a range or refused by name."""
    is_integer = isinstance(text, str) and text.removeprefix("-").isdecimal() and len(text) < 19
    return int(text or 0) if is_integer else text


def _settings(assignments: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, value = os_text(assignment).partition("=")
        if key.startswith("^"):
            settings[key[1:]] = _json_file(value)
        else:
            settings[key] = json_or_text(value) if equals else 1
    return settings


def _json_file(path: str) -> Any:
    from headrace.client.files import read_text

    text = read_text(path)
    try:
        return parse_json(text)
    except ValueError as error:
        raise FormatError(f"{path} is not JSON: {error}") from None
