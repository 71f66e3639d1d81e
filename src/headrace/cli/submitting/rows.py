"""`bulksubmit --table`: fields name columns, and each cell reaches its job exactly as typed."""

import os
import re
import shlex
from collections.abc import Collection

from headrace.cli.console import Args, UsageError, warn
from headrace.cli.submitting.braces import Piece, pieces_of
from headrace.cli.submitting.copies import rewritten
from headrace.cli.submitting.fields import Filler
from headrace.client.files import naming, read_text
from headrace.errors import FormatError
from headrace.formats.table import Table, column_key, read_table

_NOT_A_COLUMN = re.compile(r"cc|(\d*|seq1?)(\.[\w%/]+)?(:.*)?")
_LIKE_A_NAME = re.compile(r"[^\W\d][\w .-]*([.:][\w%/<>^.]+)?")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
_CLOSED_QUOTES = re.compile(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*""", re.DOTALL)


def read_rows(
    args: Args, path: str, separator: str, methods: Collection[str]
) -> tuple[Args, Table]:
    """The flags with each `{column}` turned into its number, and the table with distinct names."""
    if not args.command or any(word.startswith(":::") for word in args.command):
        raise UsageError("--table needs a command such as `./run {column}`, and no other inputs")
    separator = separator.replace("\\t", "\t")
    if len(separator) != 1 or separator in '"\r':
        raise UsageError("with --table, --sep is one character, and not a quote")
    values = (value if isinstance(value, list) else [value] for value in vars(args).values())
    texts = [text for value in values for text in value if isinstance(text, str)]
    fields = [text[1:-1] for whole in texts for kind, text in pieces_of(whole) if kind == "braced"]
    wanted = [f for f in fields if _LIKE_A_NAME.fullmatch(f) and not _NOT_A_COLUMN.fullmatch(f)]

    def lacks(columns: list[str]) -> list[str]:
        return [field for field in wanted if not _places(field, columns, methods)]

    def numbered(piece: Piece) -> str:
        places = _places(piece.text[1:-1], table.columns, methods) if piece.kind == "braced" else []
        if len(places) > 1:
            raise FormatError(f"{len(places)} columns have the name in {piece.text}")
        return f"{{{places[0]}}}" if places else piece.text

    text = read_text(path)
    with naming(path):
        table = read_table(text, lacks, None if separator == "\n" else separator)
        args = rewritten(args, lambda value: "".join(map(numbered, pieces_of(value))))
    if stray := re.search("[\udc80-\udcff]", text):
        line = text.count("\n", 0, stray.start()) + 1
        warn(f"{path}: line {line} is not UTF-8, and its bytes reach the job as they are")
    if table.rows and re.fullmatch(r"(grand )?(totals?|sum):?", column_key(table.rows[-1][0])):
        warn(f"{path}: the last row, {table.rows[-1][0]!r}, becomes a job like the others")
    marked = [line for line, row in zip(table.lines, table.rows, strict=True) if row[0][:1] == "#"]
    if 0 < len(marked) < len(table.rows):
        warn(f"{path}: line {marked[0]} begins with #, and becomes a job like the others")
    return args, table._replace(columns=_distinct(table.columns))


def with_cells(args: Args, filler: Filler) -> Args:
    """The flags of one row's job."""
    flags = filler.flags(args)
    if (index := _script_index(args.command)) is not None:
        flags.command[index] = _filled_script(args.command[index], filler)
    return flags


def _distinct(columns: list[str]) -> list[str]:
    """A column with no name of its own gets the one that reaches it in a command: its number."""
    names: dict[str, None] = {}
    for number, column in enumerate(columns):
        name = column if column and column not in names else str(number)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _places(field: str, columns: list[str], methods: Collection[str]) -> list[str]:
    """`file./%` is `2./%` if the third column is `file`. A name may have dots and colons too."""
    keys = list(map(column_key, columns))
    head = field.partition(":")[0]
    stem, _, method = head.rpartition(".")
    for name in (field, head, *([stem] if method in methods else ())):
        if name and not name.isdecimal() and (key := column_key(name)) in keys:
            return [f"{n}{field[len(name) :]}" for n, other in enumerate(keys) if other == key]
    return []


def _script_index(command: list[str]) -> int | None:
    """Where the script is in a command such as `env A=1 bash -ec SCRIPT`."""
    shell_seen = takes_script = False
    for index, word in enumerate(command):
        if takes_script and not word.startswith("-"):
            return index
        takes_script |= shell_seen and bool(re.fullmatch(r"-[a-z]*c[a-z]*", word))
        shell_seen |= os.path.basename(word) in _SHELLS
    return None


def _filled_script(script: str, filler: Filler) -> str:
    """A cell goes in as a variable, so that it is not run even if its quoting is misjudged."""
    assignments: list[str] = []

    def protect(cell: str, before: str) -> str:
        if re.fullmatch(r"[\w.,/+-]+", cell):
            return cell
        name = f"headrace_cell_{len(assignments)}"
        assignments.append(f"{name}={shlex.quote(cell)}; ")
        closed = _CLOSED_QUOTES.match(before)
        open_quote = before[closed.end() :][:1] if closed else ""
        return {'"': "${%s}", "'": "'\"${%s}\"'"}.get(open_quote, '"${%s}"') % name

    filled = filler.fill(script, protect)
    return "".join(assignments) + filled
