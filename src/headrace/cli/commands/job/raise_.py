"""Raises an exception on jobs. Severity 0 ends a job; 1 to 7 are only recorded.

example:
  headrace job raise --type=diverged f2oLkTLb -- residual above 1e6
"""

from headrace.cli.console import Args, Parser, UsageError, for_each, read_id
from headrace.client.instance import connect
from headrace.errors import FormatError


def configure(parser: Parser) -> None:
    parser.add_argument(
        "words", nargs="+", metavar="ID", help="the jobs' ids, optionally followed by a note"
    )
    text = "the exception's severity, from 0 (default) to 7"
    parser.add_argument("-s", "--severity", type=int, default=0, metavar="N", help=text)
    parser.add_argument(
        "-t", "--type", default="cancel", help="the exception's type, in one word (default: cancel)"
    )
    parser.add_argument("-m", "--message", metavar="NOTE", help="record this note in the eventlog")
    parser.takes_rest = True


def run(args: Args) -> int:
    words = args.words
    ids = next((words[:n] for n in range(1, len(words)) if not _is_id(words[n])), words)
    note = " ".join([*words[len(ids) :], *args.rest])
    if note and args.message is not None:
        raise UsageError("give the note with --message or after the ids, not both")
    with connect() as instance:
        return for_each(
            ids,
            lambda job_id: instance.job(job_id).raise_exception(
                args.type, severity=args.severity, note=args.message or note
            ),
        )


def _is_id(word: str) -> bool:
    try:
        read_id(word)
    except FormatError:
        return False
    return True
