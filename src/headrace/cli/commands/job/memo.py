"""Attaches notes to an active job. A value is JSON or else text, and null removes its key.

example:
  headrace job memo self stage=mesh step=12; headrace jobs -o '{id.f58} {user.stage}'
"""

from headrace.cli.console import Args, Parser, about, key_and_value, read_id
from headrace.client.files import read_text
from headrace.client.instance import connect
from headrace.formats.text import json_or_text
from headrace.formats.tree import Tree, set_path


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    text = "the notes; a VALUE of - is read from standard input"
    parser.add_argument("pairs", nargs="+", metavar="KEY=VALUE", help=text)


def run(args: Args) -> None:
    job_id = read_id(args.id)
    memo: Tree = {}
    for key, value in map(key_and_value, args.pairs):
        set_path(memo, key, json_or_text(read_text("-") if value == "-" else value))
    with connect() as instance, about(job_id):
        instance.job(job_id).add_memo(memo)
