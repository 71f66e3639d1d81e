"""Reads a write-ahead log without SQLite, which stops at the first bad frame and says nothing.

The format is in section 4 of https://www.sqlite.org/fileformat.html.
"""

import struct
from array import array
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

_HEADER = struct.Struct("!4I8s2I")  # magic, version, page size, checkpoints, salt, checksum
_FRAME = struct.Struct("!2I8s2I")  # page, pages after a commit or else 0, salt, checksum
_MAGIC = 0x377F0682  # plus one if the checksums read words as big-endian
DEFAULT_PAGE_BYTES = 4096
_CHUNK_FRAMES = 1000

Checksum = tuple[int, int]


class Wal(NamedTuple):
    offsets: dict[int, int]  # for each page, where its latest intact, committed version lies
    size: int = 0  # of the database, in pages, after the last commit
    damaged: bool = False  # whether SQLite would drop a commit that is known to have been synced


class _Frame(NamedTuple):
    number: int
    page: int
    size: int
    salt: bytes
    whole: bool  # whether its checksum follows from that of the frame before it


def read_wal(path: str) -> Wal:
    try:
        with open(path, "rb") as file:
            return _read(file)
    except FileNotFoundError:
        return Wal({})


def _read(file: BinaryIO) -> Wal:
    header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    magic, _, page_bytes, _, salt, first, second = _HEADER.unpack(header)
    big_endian = magic == _MAGIC + 1
    header_whole = magic & ~1 == _MAGIC and _checksums(header[:24], [(0, 0)], big_endian) == [
        (first, second)
    ]
    page_bytes = page_bytes if header_whole else DEFAULT_PAGE_BYTES
    frames = [f for f in _frames(file, page_bytes, (first, second), big_endian) if f.whole]
    if not header_whole:
        # Take the salt from the first frames: later ones may be left from before a checkpoint.
        salt = next((frame.salt for frame in frames if frame.number <= 2), None)
    frames = [frame for frame in frames if frame.salt == salt]

    # A power cut can tear only the last commit. A gap before an earlier commit's end is damage.
    unbroken = [frame for position, frame in enumerate(frames) if frame.number == position]
    commits = {frame.number for frame in frames if frame.size}
    damaged = any(frame.number - 1 in commits for frame in frames[len(unbroken) :])
    damaged |= bool(commits) and not header_whole
    frames = frames if damaged else unbroken
    while frames and not frames[-1].size:
        frames.pop()
    start, length = _HEADER.size + _FRAME.size, _FRAME.size + page_bytes
    offsets = {frame.page: start + frame.number * length for frame in frames}
    return Wal(offsets, frames[-1].size if frames else 0, damaged)


def _frames(
    file: BinaryIO, page_bytes: int, before: Checksum, big_endian: bool
) -> Iterator[_Frame]:
    length, number = _FRAME.size + page_bytes, 0
    while len(chunk := memoryview(file.read(_CHUNK_FRAMES * length))) >= length:
        starts = range(0, len(chunk) - length + 1, length)
        headers = [_FRAME.unpack_from(chunk, start) for start in starts]
        stored: list[Checksum] = [header[3:] for header in headers]
        summed = b"".join(
            part
            for at in starts
            for part in (chunk[at : at + 8], chunk[at + _FRAME.size : at + length])
        )
        found = _checksums(summed, [before, *stored[:-1]], big_endian)
        for (page, size, salt, *_), wanted, checksum in zip(headers, stored, found, strict=True):
            yield _Frame(number, page, size, salt, bool(page) and wanted == checksum)
            number += 1
        before = stored[-1]


def _checksums(data: bytes, starts: Sequence[Checksum], big_endian: bool) -> list[Checksum]:
    """Splits the data into one equal part for each starting checksum, and sums each part.

    Every restart after a crash waits for this, so the parts are summed side by side, each in 64
    bits of one long integer. That is several times faster than a word at a time.
    """
    if big_endian:
        words = array("I", data)
        words.byteswap()
        data = words.tobytes()
    pairs, count = array("Q", data), len(starts)
    length, lanes = len(pairs) // count, struct.Struct(f"<{count}Q")
    mask = int.from_bytes(lanes.pack(*[0xFFFFFFFF] * count), "little")
    first, second = (int.from_bytes(lanes.pack(*s), "little") for s in zip(*starts, strict=True))
    for index in range(length):
        pair = int.from_bytes(pairs[index::length], "little")
        first = (first + second + (pair & mask)) & mask
        second = (first + second + (pair >> 32 & mask)) & mask
    firsts, seconds = (
        lanes.unpack(sums.to_bytes(lanes.size, "little")) for sums in (first, second)
    )
    return list(zip(firsts, seconds, strict=True))
