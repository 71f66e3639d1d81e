"""Requests for rows of the `jobs` table."""

from msgspec import Raw

from headrace.formats.states import parse_statuses
from headrace.protocol import requests
from headrace.server.calls import Call, Waiting
from headrace.server.clients import Reply
from headrace.server.context import Context, reads
from headrace.store import listing


@reads(requests.GetJobs)
def get_jobs(context: Context, call: Call, request: requests.GetJobs) -> Reply:
    rows = listing.rows_by_id(context.engine.database.connection, request.ids)
    return {"rows": [Raw(rows[job_id]) if job_id in rows else None for job_id in request.ids]}


@reads(requests.ListJobs)
def list_jobs(context: Context, call: Call, request: requests.ListJobs) -> Waiting:
    wanted = listing.Filter(
        statuses=parse_statuses(request.statuses),
        userid=request.userid,
        names=None if request.name is None else [request.name],
        queues=request.queues,
        since=request.since,
    )
    page = yield from context.readers.run(
        lambda connection: listing.list_jobs(connection, wanted, request.limit, request.cursor)
    )
    return {"rows": list(map(Raw, page.rows)), "cursor": page.cursor}


@reads(requests.LastJobs)
def last_jobs(context: Context, call: Call, request: requests.LastJobs) -> Waiting:
    userid = call.client.userid
    ids = yield from context.readers.run(
        lambda connection: listing.latest_ids(connection, userid, request.limit, request.before)
    )
    return {"ids": ids}
