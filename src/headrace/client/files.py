"""Reads the files that users name, with errors that name the file."""

import os

from headrace.client.address import PathLike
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
    try:
        return decode_text(data)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
