"""Fetches listings a page at a time, so that a slow reader costs the manager nothing."""

import os
import pwd
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

from headrace.client.link.pool import ConnectionPool
from headrace.errors import FormatError
from headrace.formats import idset
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.details import JobDetails
from headrace.model.job.info import ROW_FIELDS, JobInfo, attach_details, info_from_row
from headrace.protocol import requests

Row = list[Any]

_PAGE_ROWS = 1000
_RESULT = ROW_FIELDS.index("result")
_CAPS = {"pending": "max_pending", "running": "max_running", "inactive": "max_inactive"}


class _Default(int):
    """A limit that the caller did not choose, and so may not know of."""


DEFAULT_LIMIT: int = _Default(1000)


class JobFilter(TypedDict, total=False):
    """The keywords that select jobs. A job must pass all that are given."""

    states: Iterable[str] | None  # with `results` too, a job passes if it matches either
    results: Iterable[str] | None
    user: int | str | None  # a name, a number or "all"; the caller by default
    name: str | None
    name_glob: str | None
    queues: Iterable[str] | None
    dag: str | None
    hosts: str | None  # a hostlist, or an idset of ranks
    since: float | None  # leaves out jobs that ended earlier
    ids: Iterable[int | str] | None
    constraint: Mapping[str, Any] | None  # RFC 31, with the operators of RFC 43
    max_pending: int | None
    max_running: int | Literal["all"] | None  # with "all", they do not count against the limit
    max_inactive: int | None


def warn_if_cut_unasked(limit: int | None, noun: str) -> None:
    if isinstance(limit, _Default):
        text = f"the list was cut at {limit} {noun}; limit=None lists them all"
        warnings.warn(text, stacklevel=3)


def list_rows(
    pool: ConnectionPool,
    limit: int | None,
    wanted: JobFilter,
    on_cut: Callable[[], object] | None = None,
) -> Iterator[list[Row]]:
    """Pages of rows. There is always one, though it may be empty.

    `on_cut` is called after the last page if the limit has left jobs out.
    """
    constraint = constraint_of(wanted, lambda: _caller(pool))
    caps: dict[str, Any] = {phase: wanted.get(key) for phase, key in _CAPS.items()}
    for phase, key in _CAPS.items():
        _cap(key, None if (phase, caps[phase]) == ("running", "all") else caps[phase])
    lists = (
        [(constraint, None)]
        if set(caps.values()) == {None}
        else [({"and": [constraint, {"states": [phase]}]}, cap) for phase, cap in caps.items()]
    )
    left, page = _cap("limit", limit), list[Row]()
    was_cut = False
    active: set[int] = set()  # a job may move on to a later list while we read
    for part, cap in lists:
        is_limited = left is not None and cap != "all"
        # One job more than is wanted shows whether the list was cut short.
        room = (left or 0) + bool(on_cut) if is_limited else None
        most = min((n for n in (cap, room) if isinstance(n, int)), default=None)
        for row in _rows(pool, part, most):
            if row[0] in active:
                continue
            if is_limited and not left:
                was_cut = True
                break
            if row[_RESULT] is None:
                active.add(row[0])
            if len(page) == _PAGE_ROWS:
                yield page
                page = []
            page.append(row)
            left = left and left - is_limited
    yield page
    if on_cut and was_cut:
        on_cut()


def list_pages(
    pool: ConnectionPool,
    limit: int | None,
    wanted: JobFilter,
    on_cut: Callable[[], object] | None = None,
) -> Iterator[list[JobInfo]]:
    return (list(map(info_from_row, page)) for page in list_rows(pool, limit, wanted, on_cut))


def constraint_of(wanted: JobFilter, caller: Callable[[], int] = os.geteuid) -> Tree:
    if unknown := wanted.keys() - JobFilter.__annotations__.keys():
        known = ", ".join(JobFilter.__annotations__)
        raise TypeError(f"{min(unknown)!r} is not a filter; known: {known}")
    given: dict[str, Any] = {key: value for key, value in wanted.items() if value is not None}
    terms: list[Any] = [dict(given["constraint"])] if "constraint" in given else []
    # Ids and constraints say for themselves which jobs they want.
    explicit = "ids" in given or "constraint" in given
    if statuses := names_in(given.get("states")) + names_in(given.get("results")):
        terms.append({"states": statuses})
    elif not (explicit or "since" in given or "max_inactive" in given):
        terms.append({"states": ["active"]})
    user = given.get("user", "all" if explicit else None)
    if (userid := caller() if user is None else userid_of(user)) is not None:
        terms.append({"userid": [userid]})
    operators = {"name": "name", "name_glob": "glob", "dag": "dag", "since": "since"}
    terms += [{operator: [given[key]]} for key, operator in operators.items() if key in given]
    if queues := names_in(given.get("queues")):
        terms.append({"queue": queues})
    if "hosts" in given:
        by_rank = idset.resembles(given["hosts"])
        terms.append({"ranks" if by_rank else "hostlist": [given["hosts"]]})
    if "ids" in given:
        terms.append({"ids": [JobID(getattr(job, "id", job)) for job in given["ids"]]})
    return {"and": terms}


def jobs_by_id(pool: ConnectionPool, ids: Sequence[int]) -> Iterator[JobInfo | None]:
    for start in range(0, len(ids), _PAGE_ROWS):
        for row in pool.call(requests.GetJobs(ids=ids[start : start + _PAGE_ROWS]))["rows"]:
            yield row and info_from_row(row)


def with_details(pool: ConnectionPool, jobs: list[JobInfo]) -> list[JobInfo]:
    """The same jobs, which now know their `command`, `output` and the like."""
    done = 0
    while page := jobs[done : done + _PAGE_ROWS]:
        rows = pool.call(requests.GetDetails(ids=[job.id for job in page]))["rows"]
        for job, row in zip(page, rows, strict=False):
            attach_details(job, JobDetails(*row))
        done += len(rows)
    return jobs


def latest_ids(pool: ConnectionPool, limit: int | None) -> list[JobID]:
    ids: list[JobID] = []
    while limit is None or len(ids) < limit:
        rows = 10 * _PAGE_ROWS if limit is None else min(limit - len(ids), 10 * _PAGE_ROWS)
        page = pool.call(requests.LastJobs(limit=rows, before=ids[-1] if ids else None))["ids"]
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


def names_in(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _caller(pool: ConnectionPool) -> int:
    """Within a guest's batch job, root acts as that guest."""
    if userid := os.geteuid():
        return userid
    with pool.borrow() as connection:
        return connection.greeting.get("userid", userid) if connection.open() else userid


def _cap(name: str, value: int | None) -> int | None:
    if value is not None and (type(value) not in (int, _Default) or value < 0):
        raise FormatError(f"{name} must be a number of 0 or more, not {value!r}")
    return value


def _rows(pool: ConnectionPool, constraint: Tree, limit: int | None) -> Iterator[Row]:
    cursor = None
    while limit is None or limit > 0:
        rows = _PAGE_ROWS if limit is None else min(limit, _PAGE_ROWS)
        reply = pool.call(requests.ListJobs(constraint=constraint, limit=rows, cursor=cursor))
        yield from reply["rows"]
        if (cursor := reply["cursor"]) is None:
            return
        limit = limit and limit - rows
