"""Queues a job for each input. Inputs are the lines of standard input, or follow the command:

  ::: A B C     these words        :::+ A B C    the same, paired with the others, not combined
  :::: FILE     the file's lines   ::::+ FILE

In the command and in options, {} or {0}, {1}... is the input, {.%} without its extension, {./} its
base name, {./%} both, {.//} its directory, and {seq} or {seq1} its number from 0 or 1. Double the
braces for that text itself, as in {{}}. Other braces, and ${NAME}, stay as they are.

With --table, the inputs are the rows of a CSV or TSV file, and {NAME} is the cell in that column.
Each job keeps its row, or its inputs, which `jobs` shows as params.NAME or params.0, params.1...

examples:
  ls *.dat | headrace bulksubmit --wait --output={.%}.log ./analyse {}
  headrace bulksubmit ./simulate --size={0} --seed={1} ::: 10 20 ::: 1 2 3
  headrace bulksubmit --table=samples.csv --job-name={sample} ./align {reads} --depth={depth}
"""

import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.cli.console import Args, Parser, warn
from headrace.cli.submitting.bulk import submit_planned
from headrace.cli.submitting.copies import Planned, Planner, count_copies
from headrace.cli.submitting.fields import Filler, define_methods, has_field
from headrace.cli.submitting.flags import add_bulk_flags, add_job_flags
from headrace.cli.submitting.inputs import check_total, split_command
from headrace.cli.submitting.on_end import add_on_end_flag
from headrace.cli.submitting.rows import read_rows, with_cells
from headrace.client.jobspec.process import os_text
from headrace.errors import FormatError
from headrace.formats.text import printable


def configure(parser: Parser) -> None:
    add_job_flags(parser)
    add_bulk_flags(parser)
    add_on_end_flag(parser)
    parser.add_argument(
        "--table", metavar="FILE", help="submit a job for each row of a CSV or TSV file"
    )
    text = "make {.NAME} the value of CODE, a Python expression of the input x"
    parser.add_argument("--define", metavar="NAME=CODE", action="append", help=text)
    parser.flag("--shuffle", help="submit in random order")
    parser.add_argument(
        "--sep", default="\n", help="the separator of inputs or cells; `none` means any white space"
    )


def run(args: Args) -> int:
    methods = define_methods(args.define)
    table, separator, on_end = args.table, args.sep, args.on_end
    args.define = args.sep = args.table = args.on_end = None  # {} is not replaced in these
    line_of: dict[tuple[str, ...], int] = {}
    if table is None:
        command, inputs = split_command(args.command, separator)
        args.command = command or ["{}"]
        # Inputs are not kept a second time if they are the command, or if --param names them.
        kept = inputs[0] if inputs and command and not args.param else ()
        names = list(map(str, range(len(kept))))
    else:
        args, (names, inputs, lines) = read_rows(args, table, separator, methods)
        line_of = dict(zip(inputs, lines, strict=True))
    if not inputs:
        warn("there are no inputs, so no job was submitted")
        return 0
    if args.shuffle:
        random.shuffle(inputs)
    varying = [key for key, value in vars(args).items() if key != "command" and has_field(value)]

    def filled() -> Iterator[Args]:
        for seq, values in enumerate(inputs):
            filler = Filler(values, seq, methods, are_templates=table is not None)
            yield filler.flags(args) if table is None else with_cells(args, filler)

    def plan(narrate: bool) -> Iterator[Planned]:
        planner = Planner()
        for flags, values in zip(filled(), inputs, strict=True):
            row = dict(zip(names, values if table else map(os_text, values), strict=False))
            with _naming_line(line_of.get(values) if varying else None):
                for planned in planner.copies(flags, row):
                    if narrate:
                        _narrate(flags, varying, planned)
                    yield planned

    # Plan every job first, so that a bad input is refused before any job is submitted.
    check_total(total := sum(map(count_copies, filled())))
    if varying or args.dry_run:
        deque(plan(args.dry_run), maxlen=0)
    if args.dry_run:
        return 0
    return submit_planned(args, plan(bool(args.verbose)), total, on_end)


@contextmanager
def _naming_line(line: int | None) -> Iterator[None]:
    """Says which row of a table an error came from."""
    try:
        yield
    except FormatError as error:
        if line is None:
            raise
        raise FormatError(f"{error} (in the job of line {line})") from None


def _narrate(flags: Args, varying: list[str], planned: Planned) -> None:
    short = {"ntasks": "-n", "nodes": "-N", "cores_per_task": "-c", "gpus_per_task": "-g"}
    words = []
    for key in varying:
        values = value if isinstance(value := getattr(flags, key), list) else [value]
        words += [short.get(key, f"--{key.replace('_', '-')}=") + text for text in values]
    line = " ".join(["bulksubmit: submit", *words, *planned.submission.parts.command])
    print(printable(line), file=sys.stdout if flags.dry_run else sys.stderr)
