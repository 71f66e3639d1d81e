"""Reads rows straight from the pages of a database file and its WAL.

SQLite gives up at the first bad page, and Python's module lacks its recovery extension. Here a bad
page costs only its own rows, since the pointer map that auto-vacuum keeps names every page's
parent. The format is in sections 1 and 2 of https://www.sqlite.org/fileformat.html.
"""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from headrace.store.database import WAL_SUFFIX
from headrace.store.recovery.wal import Wal

SIGNATURE = b"SQLite format 3\0"

_USUAL_PAGE_BYTES = 4096
_LOCK_BYTE = 2**30  # its page is never used
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_ROOT, _FREE, _FIRST_OVERFLOW, _LATER_OVERFLOW, _CHILD = range(1, 6)  # in the pointer map
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8)
_MALFORMED = (ValueError, IndexError, struct.error)

Row = tuple[int | None, list[Any]]  # the rowid, if the table has them, and the stored values


class Pages:
    def __init__(self, path: str, wal: Wal) -> None:
        self._wal = wal
        self._fd = os.open(path, os.O_RDONLY)
        self._wal_fd = os.open(path + WAL_SUFFIX, os.O_RDONLY) if wal.offsets else None
        self.page_bytes = _USUAL_PAGE_BYTES
        self.header = header = self._page(1)[:100]
        if header.startswith(SIGNATURE) and (size := header[16] << 8).bit_count() == 1:
            self.page_bytes = size
        self.file_bytes = os.fstat(self._fd).st_size
        self._count = max([-(-self.file_bytes // self.page_bytes), *wal.offsets])

    def close(self) -> None:
        os.close(self._fd)
        if self._wal_fd is not None:
            os.close(self._wal_fd)

    def is_cut(self) -> bool:
        """Whether a page is in neither file."""
        wanted = self._wal.size or int.from_bytes(self.header[28:32])
        beyond = range(self.file_bytes // self.page_bytes + 1, wanted + 1)
        return any(n not in self._wal.offsets and n != self._lock_page for n in beyond)

    def tail_looks_zeroed(self) -> bool:
        """A job that printed zeros can look the same, so this is only a reason to look closer."""
        number = min(self.file_bytes // self.page_bytes, self._wal.size or self._count)
        while number in self._wal.offsets or number == self._lock_page:
            number -= 1
        if number < 3 or not any(self.header[52:56]):  # without auto-vacuum there is no map
            return False
        page, kind = self._page(number), self._pointer(number)[0]
        if kind == _CHILD:  # whose rows begin at the end
            return not any(page[-16:])
        return kind != _FREE and not any(page)

    def rows(self, root: int, with_rowid: bool) -> Iterator[Row | None]:
        """A table's rows in no certain order, and None for each place where some may be lost."""
        kinds = (_TABLE_INTERIOR, _TABLE_LEAF) if with_rowid else (_INDEX_INTERIOR, _INDEX_LEAF)
        to_visit, seen = [root], {root}
        while to_visit:
            number = to_visit.pop()
            children: list[int] = []
            suspect = self._wal.damaged  # then a page may be older than its children
            for row in self._rows_on(number, kinds, children):
                suspect |= row is None
                yield row
            if suspect:
                children += self._children_by_map.get(number, ())
            for child in reversed(children):
                if child not in seen:
                    seen.add(child)
                    to_visit.append(child)

    def _rows_on(
        self, number: int, kinds: tuple[int, int], children: list[int]
    ) -> Iterator[Row | None]:
        page, start = self._page(number), 100 if number == 1 else 0
        kind, _, count = struct.unpack_from("!BHH", page, start)
        interior = kind == kinds[0]
        pointers = start + (12 if interior else 8)
        if kind not in kinds or pointers + 2 * count > len(page):
            yield None
            return
        for at in struct.unpack_from(f"!{count}H", page, pointers):
            try:
                if at < pointers + 2 * count:
                    raise ValueError
                if interior:
                    children.append(self._page_number(page, at))
                if kind != _TABLE_INTERIOR:
                    yield self._row(page, at + 4 * interior, kind == _TABLE_LEAF)
            except _MALFORMED:
                yield None
        if interior:
            children.append(int.from_bytes(page[start + 8 : start + 12]))

    def _row(self, page: bytes, at: int, with_rowid: bool) -> Row:
        size, at = _varint(page, at)
        rowid, at = _varint(page, at) if with_rowid else (None, at)
        usable = self.page_bytes
        most = usable - 35 if with_rowid else (usable - 12) * 64 // 255 - 23
        if size <= most:
            return rowid, _values(page[at : at + size])
        least = (usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (usable - 4)
        local = local if local <= most else least
        if size > self._count * usable:
            raise ValueError
        payload, at = bytearray(page[at : at + local]), at + local
        while len(payload) < size:
            page, at = self._page(self._page_number(page, at)), 0
            payload += page[4 : 4 + size - len(payload)]
        return rowid, _values(bytes(payload))

    def _page_number(self, page: bytes, at: int) -> int:
        number: int = struct.unpack_from("!I", page, at)[0]
        if number < 2 or (number > self._count and not at):
            raise ValueError
        return number

    def _page(self, number: int) -> bytes:
        """What is missing or unreadable reads as zeros."""
        size = self.page_bytes
        try:
            if self._wal_fd is not None and number in self._wal.offsets:
                return os.pread(self._wal_fd, size, self._wal.offsets[number])
            return os.pread(self._fd, size, (number - 1) * size).ljust(size, b"\0")
        except OSError:
            return bytes(size)

    @property
    def _lock_page(self) -> int:
        return _LOCK_BYTE // self.page_bytes + 1

    def _pointer(self, number: int) -> tuple[int, int]:
        """What kind of page it is, and its parent."""
        span = self.page_bytes // 5 + 1
        map_page = (number - 2) // span * span + 2
        map_page += map_page == self._lock_page
        if number <= map_page:
            return 0, 0
        kind, parent = struct.unpack_from("!BI", self._page(map_page), 5 * (number - map_page - 1))
        return kind, parent

    @cached_property
    def _children_by_map(self) -> dict[int, list[int]]:
        children: dict[int, list[int]] = {}
        has_map = any(self.header[52:56]) or not self.header.startswith(SIGNATURE)
        for number in range(3, self._count + 1) if has_map else ():
            kind, parent = self._pointer(number)
            if kind == _CHILD:
                children.setdefault(parent, []).append(number)
        return children


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | (byte := data[end - 1]) & 0x7F
        if byte < 0x80:
            return value, end
    value = value << 8 | data[at + 8]
    return value - (value >> 63 << 64), at + 9


def _values(record: bytes) -> list[Any]:
    header_bytes, at = _varint(record, 0)
    values: list[Any] = []
    start = header_bytes
    while at < header_bytes:
        kind, at = _varint(record, at)
        if kind < 0 or kind in (10, 11):
            raise ValueError
        size = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else 0
        size = _INTEGER_BYTES[kind] if kind < 7 else size
        data, start = record[start : start + size], start + size
        if kind >= 12:
            values.append(data.decode() if kind & 1 else data)
        elif kind == 7:
            values.append(struct.unpack("!d", data)[0])
        elif kind >= 8:
            values.append(kind - 8)
        else:
            values.append(int.from_bytes(data, signed=True) if kind else None)
    if start != len(record) or not values:
        raise ValueError
    return values
