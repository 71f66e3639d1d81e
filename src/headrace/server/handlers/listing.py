"""Requests for rows of the `jobs` table."""

import time
from collections.abc import Iterable, Iterator

from msgspec import Raw

from headrace.formats import fastjson
from headrace.model.constraint import parse_constraint
from headrace.model.job.info import ROW_FIELDS, whole_row
from headrace.model.job.order import Order
from headrace.model.job.states import SCHED
from headrace.model.job.use import Use, latest_reports, use_so_far
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.rpc.access import visible_row, visible_template
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, reads
from headrace.store import listing
from headrace.store.conditions import Running
from headrace.store.sorting import sorted_jobs

_STATE, _ANNOTATIONS = map(ROW_FIELDS.index, ("state", "annotations"))
_USE = ROW_FIELDS.index(Use._fields[0])


@reads(requests.GetJobs)
def get_jobs(context: Context, call: Call, request: requests.GetJobs) -> replies.Rows:
    rows = listing.rows_by_id(context.engine.database.connection, request.ids)
    explained = dict(zip(rows, _as_shown(context.engine, call, rows, rows.values()), strict=True))
    return {"rows": [explained.get(job_id) for job_id in request.ids]}


@reads(requests.ListJobs)
def list_jobs(context: Context, call: Call, request: requests.ListJobs) -> Waiting[replies.Page]:
    constraint, running = parse_constraint(request.constraint), _running(context.engine)
    page = yield from context.readers.run(
        lambda db: listing.list_jobs(db, constraint, request.limit, request.cursor, running)
    )
    return {
        "rows": list(_as_shown(context.engine, call, page.ids, page.rows)),
        "cursor": page.cursor,
    }


@reads(requests.SortJobs)
def sort_jobs(
    context: Context, call: Call, request: requests.SortJobs
) -> Waiting[replies.SortedPage]:
    constraint, running = parse_constraint(request.constraint), _running(context.engine)
    order = Order(request.key, request.descending, request.start, request.backwards)
    page = yield from context.readers.run(
        lambda db: sorted_jobs(db, constraint, order, request.limit, running, time.time())
    )
    return {
        "rows": list(_as_shown(context.engine, call, page.ids, page.rows)),
        "has_earlier": page.has_earlier,
        "has_later": page.has_later,
        "count": page.matching,
        "count_is_exact": page.is_exact,
    }


@reads(requests.LastJobs)
def last_jobs(context: Context, call: Call, request: requests.LastJobs) -> Waiting[replies.Ids]:
    userid = call.client.userid
    ids = yield from context.readers.run(
        lambda connection: listing.latest_ids(connection, userid, request.limit, request.before)
    )
    return {"ids": ids}


@reads(requests.Templates)
def templates(context: Context, call: Call, request: requests.Templates) -> replies.Templates:
    keys, bodies = context.engine.store.jobspecs.templates_of(list(request.ids))
    shown = [(key, visible_template(body, call.client)) for key, body in bodies.items()]
    return {"keys": keys, "templates": shown}


def _running(engine: Engine) -> Running:
    return {
        job.id: job.current.holding.nodes
        if job.current.some_exited
        else job.current.resources.nodes
        for job in engine.core.running_jobs()
    }


def _as_shown(
    engine: Engine, call: Call, ids: Iterable[int], rows: Iterable[bytes]
) -> Iterator[Raw]:
    """Reasons, estimates and current use change often, so they are added here, not stored."""
    reasons = engine.core.reasons(time.time(), engine.scheduling)
    for job_id, stored in zip(ids, rows, strict=True):
        job = engine.core.jobs.get(job_id)
        if job and job.state is SCHED and (row := fastjson.loads(stored))[_STATE] == SCHED:
            kind, text, estimate, _ = reasons.of(job)
            sched = {"reason": kind, "reason_pending": text}
            row[_ANNOTATIONS]["sched"] = sched | ({"t_estimate": estimate} if estimate else {})
            if job.attempt and job.current.free_repeats:
                row[_ANNOTATIONS]["free_requeues"] = job.current.free_repeats
            stored = fastjson.dumps(row)
        elif job and job.running and latest_reports(job.current):
            use = use_so_far(job.current, job.t_latest)
            row = whole_row(fastjson.loads(stored))
            row[_USE : _USE + len(use)] = use
            stored = fastjson.dumps(row)
        yield visible_row(stored, call.client)
