"""Fetches listings a page at a time."""

import os
import pwd
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.client.pool import ConnectionPool
from headrace.errors import FormatError
from headrace.formats.jobid import JobID
from headrace.formats.jobinfo import JobInfo, info_from_row

_PAGE_ROWS = 1000


def list_pages(pool: ConnectionPool, limit: int | None, **query: Any) -> Iterator[list[JobInfo]]:
    cursor = None
    while limit is None or limit > 0:
        rows = _PAGE_ROWS if limit is None else min(limit, _PAGE_ROWS)
        reply = pool.call("ListJobs", limit=rows, cursor=cursor, **query)
        yield [info_from_row(row) for row in reply["rows"]]
        if (cursor := reply["cursor"]) is None:
            return
        limit = limit and limit - rows


def jobs_by_id(pool: ConnectionPool, ids: Sequence[int]) -> Iterator[JobInfo | None]:
    for start in range(0, len(ids), _PAGE_ROWS):
        for row in pool.call("GetJobs", ids=ids[start : start + _PAGE_ROWS])["rows"]:
            yield row and info_from_row(row)


def latest_ids(pool: ConnectionPool, limit: int | None) -> list[JobID]:
    ids: list[JobID] = []
    while limit is None or len(ids) < limit:
        rows = 10 * _PAGE_ROWS if limit is None else min(limit - len(ids), 10 * _PAGE_ROWS)
        page = pool.call("LastJobs", limit=rows, before=ids[-1] if ids else None)["ids"]
        ids += map(JobID, page)
        if len(page) < rows:
            break
    return ids


def userid_of(user: int | str | None) -> int | None:
    """None is the caller, and "all" gives None."""
    if user is None:
        return os.geteuid()
    if user == "all":
        return None
    if isinstance(user, int) or user.isdecimal():
        return int(user)
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise FormatError(f"there is no user {user!r}") from None
