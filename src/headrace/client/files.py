"""Reads the files that users name, with errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.client.link.address import PathLike
from headrace.errors import FormatError
from headrace.formats.text import decode_text


def read_bytes(path: PathLike) -> bytes:
    """`-` is standard input."""
    try:
        with open(
            0 if path == "-" else os.path.expanduser(path), "rb", closefd=path != "-"
        ) as file:
            return file.read()
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: PathLike) -> str:
    data = read_bytes(path)
    with naming(path):
        return decode_text(data)


@contextmanager
def naming(source: PathLike) -> Iterator[None]:
    """Puts the file's name in front of what is wrong with its contents."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{'stdin' if source == '-' else source}: {error}") from None
