"""A limit on output keeps its start and its end, and marks the gap between them."""

from headrace.errors import FormatError
from headrace.formats.sizes import parse_size
from headrace.formats.tree import Tree, get_path


def parse_output_limit(value: object) -> int:
    """Bytes. As in Flux, a bare number is of bytes too."""
    text = str(value)
    if (limit := parse_size(text + "B" if text.isdecimal() else text)) < 1:
        raise FormatError("a limit on output must be more than 0; for none, leave it out")
    return limit


def read_output_limit(options: Tree) -> int:
    """0 if the shell's options set none."""
    value = get_path(options, "output.limit")
    return 0 if value is None else parse_output_limit(value)


def gap_mark(left_out: int) -> bytes:
    """The count is of the whole gap, of which a follower may have seen a part."""
    mark = f"headrace: output over the limit is left out here, {left_out:,} bytes in all"
    return f"\n{mark}\n".encode()
