"""Converts job ids from any encoding to another. Needs no instance.

example:
  headrace job id --to=dec ID
"""

import sys

from headrace.cli.console import Args, Parser, read_id
from headrace.formats.jobid import ENCODINGS
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    text = "the ids to convert (default: the lines of standard input)"
    parser.add_argument("ids", nargs="*", metavar="ID", help=text)
    parser.add_argument(
        "-t", "--to", choices=ENCODINGS, default="dec", help="the encoding to print (default: dec)"
    )


def run(args: Args) -> None:
    for text in args.ids or filter(None, map(str.strip, sys.stdin)):
        job_id = read_id(text)
        print(shown(job_id) if args.to == "f58" else getattr(job_id, args.to))
