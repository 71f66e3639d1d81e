"""Folds an RFC 21 eventlog, from Headrace or from Flux, into the job's state. Needs no instance.

example:
  headrace job info f2oLkTLb eventlog | headrace replay --json -
"""

import dataclasses
import json

from headrace.cli.console import Args, Parser
from headrace.client.files import naming, read_text
from headrace.formats.text import printable
from headrace.model.job.replay import replay


def configure(parser: Parser) -> None:
    text = "a file with a JSON event on each line, or - for standard input"
    parser.add_argument("file", metavar="FILE", help=text)
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    text = read_text(args.file)
    with naming(args.file):
        job = replay(text)
    values = {field.name: getattr(job, field.name) for field in dataclasses.fields(job)}
    values["exception"] = job.exception and job.exception._asdict()
    if args.json:
        print(json.dumps(values))
        return
    for name, value in values.items():
        if value not in (None, (), {}):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(f"{name:<13}{printable(text)}")
