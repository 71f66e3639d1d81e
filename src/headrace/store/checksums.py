"""Checksums of stored rows, which show a change that leaves SQLite's structure intact."""

from zlib import crc32

from headrace.errors import StateError

DAMAGE = "damage"  # the type of the exception, and the key of the memo

_PRIME_BELOW_2_32 = 2**32 - 5


class DamageError(StateError):
    """The database is not as it was written."""


def checksum(body: bytes, job: int, number: int, copy: int | None = None) -> int:
    """Covers the row's other columns too. It is signed, so SQLite stores it in four bytes."""
    columns = job + 65599 * (number if copy is None else number + 65599 * (copy + 1))
    return crc32(body, columns % _PRIME_BELOW_2_32) - 2**31


def verify(stored: int | None, body: bytes, job: int, number: int, copy: int | None = None) -> None:
    """Old rows from before format 3 have no checksum, and pass."""
    try:
        if stored is None or stored == checksum(body, job, number, copy):
            return
    except TypeError:  # a column has changed its type
        pass
    raise DamageError(f"a stored record of job {job} does not match its checksum")
