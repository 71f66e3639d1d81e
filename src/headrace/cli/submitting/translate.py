"""From the flags of a submit to its jobspec."""

import os
import re
from collections.abc import Callable
from typing import Any, cast

from headrace.cli.console import (
    Args,
    UsageError,
    comma_list,
    key_and_value,
    read_id,
    read_ids,
    read_pools,
)
from headrace.client.jobspec.building import build_template
from headrace.client.jobspec.options import OPTIONS, JobOptions, Reader
from headrace.client.jobspec.process import inherited_environment, os_text
from headrace.client.submission import Submission
from headrace.errors import FormatError
from headrace.formats.text import json_or_text, parse_json
from headrace.formats.tree import Tree
from headrace.model.job.urgency import DEFAULT, parse_flags, parse_urgency
from headrace.model.jobspec.parts import JobspecParts


def translate(args: Args, defaults: Tree | None = None) -> Submission:
    """`defaults` are job options. A flag replaces one, or adds to it if it is a list or a table."""
    if not args.command:
        raise UsageError("name a command to run, as in `headrace run hostname`")
    options: dict[str, Any] = {"options": {}, "attributes": {}}
    for keyword, option in OPTIONS.items():
        if (text := getattr(args, option.dest)) is not None and option.read != "rules":
            options[keyword] = _READERS[option.read](text)

    _add_defaults(options, defaults or {})

    environment: Tree = options.pop("env") if "env" in options else inherited_environment()
    if args.env or args.rlimit or args.add_file:
        from headrace.cli.submitting import rules  # most submits need none of them

        environment, to_expand = rules.apply_env_rules(args.env or (), environment)
        if to_expand:
            options["options"]["env-expand"] = options["options"].get("env-expand", {}) | to_expand
        if args.rlimit:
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
    params = template["attributes"]["system"].pop("params", None)
    if not isinstance(params, dict | None):
        raise FormatError("--setattr=params must be a mapping; --param sets one parameter")
    parts = JobspecParts(template, environment, list(map(os_text, args.command)), params=params)
    return Submission(parts, urgency, tuple(flags))


def _add_defaults(options: Tree, defaults: Tree) -> None:
    for keyword, default in defaults.items():
        given = options.get(keyword)
        if given is None or (given is False and not OPTIONS[keyword].negation):
            options[keyword] = default
        elif isinstance(default, list | dict):
            options[keyword] = default + given if isinstance(default, list) else default | given


def _time(text: str) -> float:
    from headrace.cli.arguments.when import parse_when

    return parse_when(text)


def _alternatives(texts: list[str]) -> list[Tree]:
    from headrace.cli.submitting.alternatives import parse_alternative

    parsed = (parse_alternative(text).items() for text in texts)
    return [{key: _READERS[OPTIONS[key].read](text) for key, text in each} for each in parsed]


def _with_own_id(uri: str) -> str:
    """Inside a job, `self` is that job. `slurm:NUMBER` is the job or array with that number."""
    if "slurm:" in uri and uri.startswith(("after", "fluid:")):
        uri = re.sub(r"(?<=[:,])slurm:\w+", _listed_ids, uri)
    if "FLUX_JOB_ID" not in os.environ or not uri.startswith(("after", "fluid:")):
        return uri
    return re.sub(r"(?<=[:,])self(?=[,?]|$)", lambda _: read_id("self").dec, uri)


def _listed_ids(number: re.Match[str]) -> str:
    return ",".join(job_id.dec for job_id in read_ids([number[0]]))


def _number(text: str) -> object:
    """Other text is passed on: it may be a range, or else the option's own check refuses it."""
    is_integer = text.removeprefix("-").isdecimal() and len(text) < 19
    return int(text) if is_integer else float(text) if re.fullmatch(r"\d*\.\d+", text) else text


def _settings(assignments: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = os_text(assignment).partition("=")
        if key.startswith("^"):
            settings[key[1:]] = _json_file(value)
        else:
            settings[key] = json_or_text(value) if equals else 1
    return settings


def _pairs(assignments: list[str]) -> dict[str, str]:
    """The values stay text, so that `007` and `1.10` are kept as typed."""
    return dict(key_and_value(os_text(assignment)) for assignment in assignments)


def _json_file(path: str) -> Any:
    from headrace.client.files import read_text

    text = read_text(path)
    try:
        return parse_json(text)
    except ValueError as error:
        raise FormatError(f"{path} is not JSON: {error}") from None


_READERS: dict[Reader, Callable[[Any], object]] = {
    "text": lambda text: text,
    "name": os_text,
    "number": _number,
    "json": json_or_text,
    "time": _time,
    "pools": read_pools,
    "uris": lambda uris: list(map(_with_own_id, uris)),
    "settings": _settings,
    "flags": _alternatives,
    "pairs": _pairs,
}
