"""The flags and the jobspec of a job that holds an instance, for `batch` and `alloc`."""

import tomllib

from headrace.cli.console import Args, Parser, UsageError
from headrace.cli.submitting.alternatives import parse_alternative
from headrace.cli.submitting.flags import add_job_flags
from headrace.cli.submitting.translate import translate
from headrace.client.files import read_text
from headrace.client.jobspec.building import nest_options
from headrace.client.jobspec.options import OPTIONS
from headrace.client.submission import Submission
from headrace.config.settings import read_settings
from headrace.errors import FormatError
from headrace.formats.text import json_or_text, parse_json
from headrace.formats.tree import Tree, get_path, merged, set_path


def add_nest_flags(parser: Parser) -> None:
    add_job_flags(parser, slots=True)
    text = (
        "configure the nested instance: TOML or JSON, as a file or as lines of text, or KEY=VALUE"
    )
    parser.add_argument("--conf", action="append", metavar="CONFIG", help=text)


def nest_submission(
    args: Args, *, waits: bool, defaults: Tree | None = None, **system: object
) -> Submission:
    """With `waits`, the instance stays up after its program until all its jobs have ended."""
    others = {keyword for text in getattr(args, "or") or () for keyword in parse_alternative(text)}
    for option in OPTIONS.values():
        if option.places_tasks and (
            getattr(args, option.dest) is not None or option.keyword in others
        ):
            raise UsageError(
                f"{option.flag} places tasks, so give it to the commands inside the job"
            )
    submission = translate(args, defaults)
    attributes = submission.parts.template["attributes"]
    options = nest_options(_config(args.conf), waits=waits, program=not getattr(args, "bg", False))
    attributes["system"] = merged(attributes["system"], {"shell": {"options": options}, **system})
    return submission


def _config(sources: list[str] | None) -> Tree:
    config: Tree = {}
    for source in sources or ():
        key, equals, value = source.partition("=")
        if equals and "\n" not in source:
            set_path(config, key.strip(), json_or_text(value.strip()))
            continue
        text = source if "\n" in source else read_text(source)
        parse = parse_json if text.lstrip().startswith("{") else tomllib.loads
        try:
            config = merged(config, parse(text))
        except ValueError as error:
            raise FormatError(f"--conf: {error}") from None
    read_settings({"config": config})
    if get_path(config, "provider.type") or config.get("providers"):
        raise FormatError("--conf: a nested instance gets its nodes from its job, not a provider")
    return config
