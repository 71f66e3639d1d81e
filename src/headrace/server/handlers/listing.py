"""Requests for rows of the `jobs` table."""

from msgspec import Raw

from headrace.formats.constraint import parse_constraint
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
    constraint = parse_constraint(request.constraint)
    running = {
        job.id: job.attempt.resources.nodes
        for job in context.engine.core.running_jobs()
        if job.attempt
    }
    page = yield from context.readers.run(
        lambda db: listing.list_jobs(db, constraint, request.limit, request.cursor, running)
    )
    return {"rows": list(map(Raw, page.rows)), "cursor": page.cursor}


@reads(requests.LastJobs)
def last_jobs(context: Context, call: Call, request: requests.LastJobs) -> Waiting:
    userid = call.client.userid
    ids = yield from context.readers.run(
        lambda connection: listing.latest_ids(connection, userid, request.limit, request.before)
    )
    return {"ids": ids}
