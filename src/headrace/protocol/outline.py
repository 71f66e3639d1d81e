"""Measures a request's JSON before it is decoded, which can take twenty times its size."""

from headrace.errors import RefusedError

MAX_VALUES = 4_000_000
MAX_CONTAINERS = 1_000_000
MAX_DEPTH = 128  # well above a jobspec's, whose own refusal names the field

_SLICE_BYTES = 2**20
_ALL_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))


def check_outline(message: bytes) -> None:
    """Other faults of syntax are left to the decoder."""
    if b"\0" in message:  # Python's decoder would take it for UTF-16, which is not measured here
        raise RefusedError("malformed request: it is not JSON in UTF-8")
    if len(message) <= MAX_DEPTH:
        return
    outline = _outline(message)
    containers = outline.count(b"[")
    if containers > MAX_CONTAINERS or containers + outline.count(b",") > MAX_VALUES:
        raise RefusedError(
            f"the request is over the limit of {MAX_VALUES:,} values, "
            f"or of {MAX_CONTAINERS:,} lists and mappings"
        )
    if containers > MAX_DEPTH and _is_too_deep(outline.replace(b",", b"")):
        raise RefusedError(f"the request is nested more than {MAX_DEPTH} levels deep")


def _outline(message: bytes) -> bytes:
    """The brackets and commas that lie outside strings."""
    unescaped = message.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_ALL_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    outside, in_string = [], 0
    for start in range(0, len(marks), _SLICE_BYTES):  # or the pieces would outweigh the values
        pieces = marks[start : start + _SLICE_BYTES].split(b'"')
        outside.append(b"".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
    return b"".join(outside)


def _is_too_deep(brackets: bytes) -> bool:
    for _ in range(MAX_DEPTH):  # each pass takes off the innermost level
        if b"[]" not in brackets:
            return b"[" * MAX_DEPTH in brackets
        brackets = brackets.replace(b"[]", b"")
    return b"[" in brackets
