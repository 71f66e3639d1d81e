"""The pages of a database file, with those of its WAL laid over them, and which belong to a table.

SQLite cannot reach the pages below a damaged one. We can, since auto-vacuum keeps a pointer map
that names each page's parent. The rows on a page are left for SQLite to read: see `salvage.py`.
The format is in section 1 of https://www.sqlite.org/fileformat.html.
"""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from headrace.store.database import WAL_SUFFIX
from headrace.store.recovery.wal import DEFAULT_PAGE_BYTES, Wal

SIGNATURE = b"SQLite format 3\0"

_HEADER_BYTES = 100  # at the start of page 1
_LOCK_BYTE = 2**30  # SQLite never uses the page that holds this offset
_ROWID_TYPES, _WITHOUT_ROWID_TYPES = (5, 13), (2, 10)  # of an interior page, and of a leaf
_FREE, _CHILD = 2, 5  # types of entries in the pointer map


class RowPage(NamedTuple):
    data: bytes
    leaf_type: int
    offsets: list[int]  # of its rows


class Pages:
    def __init__(self, path: str, wal: Wal) -> None:
        self._wal = wal
        self._fd = os.open(path, os.O_RDONLY)
        self._wal_fd = os.open(path + WAL_SUFFIX, os.O_RDONLY) if wal.offsets else None
        self.page_bytes = DEFAULT_PAGE_BYTES
        self.header = header = self.read(1)[:_HEADER_BYTES]
        if header.startswith(SIGNATURE) and (size := header[16] << 8).bit_count() == 1:
            self.page_bytes = size
        self.file_bytes = os.fstat(self._fd).st_size
        self.count = max([-(-self.file_bytes // self.page_bytes), *wal.offsets])
        self._lock_page = _LOCK_BYTE // self.page_bytes + 1
        self._has_map = any(header[52:56]) or not header.startswith(SIGNATURE)

    def close(self) -> None:
        os.close(self._fd)
        if self._wal_fd is not None:
            os.close(self._wal_fd)

    def read(self, number: int) -> bytes:
        """A page that is missing or unreadable reads as zeros."""
        size = self.page_bytes
        try:
            if self._wal_fd is not None and number in self._wal.offsets:
                return os.pread(self._wal_fd, size, self._wal.offsets[number])
            return os.pread(self._fd, size, (number - 1) * size).ljust(size, b"\0")
        except OSError:
            return bytes(size)

    def is_cut(self) -> bool:
        """Whether some page of the database is in neither file."""
        wanted = self._wal.size or int.from_bytes(self.header[28:32])
        beyond = range(self.file_bytes // self.page_bytes + 1, wanted + 1)
        return any(n not in self._wal.offsets and n != self._lock_page for n in beyond)

    def tail_looks_zeroed(self) -> bool:
        """A job that printed zeros can look the same, so this is only a reason to look closer."""
        number = min(self.file_bytes // self.page_bytes, self._wal.size or self.count)
        while number in self._wal.offsets or number == self._lock_page:
            number -= 1
        if number < 3 or not self._has_map:
            return False
        page, kind = self.read(number), self._map_entry(number)[0]
        if kind == _CHILD:  # SQLite fills such a page from its end
            return not any(page[-16:])
        return kind != _FREE and not any(page)

    def of_table(self, root: int, with_rowid: bool) -> Iterator[RowPage | None]:
        """The table's pages that hold rows, and None for each page that has lost some."""
        interior, leaf = _ROWID_TYPES if with_rowid else _WITHOUT_ROWID_TYPES
        to_visit, seen = [root], set()
        while to_visit:
            if (number := to_visit.pop()) in seen:
                continue
            seen.add(number)
            page, start = self.read(number), _HEADER_BYTES if number == 1 else 0
            kind, _, count, _, _, last_child = struct.unpack_from("!BHHHBI", page, start)
            pointers = start + (12 if kind == interior else 8)
            content = pointers + 2 * count
            readable = kind in (interior, leaf) and content <= len(page)
            cells = struct.unpack_from(f"!{count}H", page, pointers) if readable else ()
            # A cell is a row, or on an interior page a child's number and then a key or a row.
            cells = tuple(at for at in cells if content <= at <= len(page) - 4)
            if kind == interior:
                children = [*(int.from_bytes(page[at : at + 4]) for at in cells), last_child]
                rows = [] if with_rowid else [at + 4 for at in cells]
            else:
                children, rows = [], list(cells)
            if rows:
                yield RowPage(page, leaf, rows)
            damaged = not readable or len(cells) < count or not all(children)
            if damaged:
                yield None
            if damaged or self._wal.damaged:  # with a damaged WAL, the page may be out of date
                children += self._children_by_map.get(number, ())
            to_visit += reversed(children)

    def as_table(self, page: RowPage, offsets: list[int], first: int) -> bytes | None:
        """Pages, numbered from `first`, that form a table of just these rows. None if damaged."""
        leaf, count = bytearray(page.data), len(offsets)
        table = [leaf]
        header = page.leaf_type, 0, count, min(offsets), 0
        struct.pack_into(f"!BHHHB{count}H", leaf, 0, *header, *offsets)
        for offset in offsets:
            if not any(page.data[offset : offset + 1]):  # SQLite would read zeros as a row of NULLs
                return None
            # A long row goes on in overflow pages. Each begins with the number of the next.
            holder, (link, length) = leaf, self._overflow(page, offset)
            for _ in range(length):
                number = int.from_bytes(holder[link : link + 4])
                if not 2 <= number <= self.count or len(table) > self.count or link > len(leaf) - 4:
                    return None
                holder[link : link + 4] = (first + len(table)).to_bytes(4)
                holder, link = bytearray(self.read(number)), 0
                table.append(holder)
        return b"".join(table)

    def _overflow(self, page: RowPage, offset: int) -> tuple[int, int]:
        """Where the row names its first overflow page, and how many it has."""
        size, start = _varint(page.data, offset)
        most, least = ((self.page_bytes - 12) * share // 255 - 23 for share in (64, 32))
        if page.leaf_type in _ROWID_TYPES:
            most, start = self.page_bytes - 35, _varint(page.data, start)[1]
        if size <= most:
            return 0, 0
        length, rest = divmod(size - least, self.page_bytes - 4)
        if least + rest <= most:  # then the rest stays on the row's own page
            return start + least + rest, length
        return start + least, length + 1

    def _map_entry(self, number: int) -> tuple[int, int]:
        """The page's type and its parent."""
        span = self.page_bytes // 5 + 1
        map_page = (number - 2) // span * span + 2
        map_page += map_page == self._lock_page
        if number <= map_page:
            return 0, 0
        return struct.unpack_from("!BI", self.read(map_page), 5 * (number - map_page - 1))

    @cached_property
    def _children_by_map(self) -> dict[int, list[int]]:
        children: dict[int, list[int]] = {}
        if self._has_map:
            for number in range(3, self.count + 1):
                kind, parent = self._map_entry(number)
                if kind == _CHILD:
                    children.setdefault(parent, []).append(number)
        return children


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, which is right up to 2**56, and where it ends."""
    value, end = 0, start
    for byte in data[start : start + 9]:
        value, end = value << 7 | byte & 0x7F, end + 1
        if byte < 0x80:
            break
    return value, end
