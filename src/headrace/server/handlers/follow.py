"""Requests for what has happened to jobs.

The client holds the cursor and asks for one page at a time. So a slow client costs no memory
here, and after a restart it carries on where it was.
"""

from msgspec import Raw

from headrace.errors import RefusedError
from headrace.model.jobspec.inherited import as_written
from headrace.model.jobspec.parts import join_jobspec
from headrace.model.jobspec.updates import with_updates
from headrace.protocol import replies, requests
from headrace.protocol.fields import PAGE_ROWS
from headrace.server.engine import Engine
from headrace.server.rpc.calls import ANY_EVENT, Call, Waiting
from headrace.server.rpc.context import Context, reads
from headrace.server.rpc.watches import Watch
from headrace.store.listing import rows_by_id


@reads(requests.Follow)
def follow(context: Context, call: Call, request: requests.Follow) -> Waiting[replies.Follow]:
    engine = context.engine
    engine.require_known(request.id)
    while True:
        reply = _news(engine, request)
        has_news = any(reply.get(key) for key in ("chunks", "main", "exec", "sched"))
        reply["ended"] = request.id not in engine.core.jobs and not reply["more"]
        if has_news or reply["ended"] or not request.wait:
            return reply
        yield request.id


def _news(engine: Engine, request: requests.Follow) -> replies.Follow:
    cursors = dict(request.cursors)
    reply: replies.Follow = {"cursors": cursors, "more": False, "ended": False}
    if "output" in cursors:
        streams = (2,) if request.only_stderr else (1, 2)
        if request.tail_bytes is not None and not cursors["output"]:
            cursors["output"] = engine.store.outputs.cursor_before_last(
                request.id, request.tail_bytes, streams
            )
        output = engine.store.outputs.page(request.id, cursors["output"], streams)
        reply["chunks"], reply["payload"], reply["more"] = output.chunks, output.data, output.more
        cursors["output"] = output.cursor
        if output.more:
            return reply  # a job's end must not overtake its output
    for log in ("main", "exec", "sched"):
        if log in cursors:
            reply[log], cursors[log], more = engine.store.events.page(request.id, log, cursors[log])
            reply["more"] |= more
    return reply


@reads(requests.LastChunks)
def last_chunks(context: Context, call: Call, request: requests.LastChunks) -> replies.LastChunks:
    outputs = context.engine.store.outputs
    found = [(job, *chunk) for job in request.ids if (chunk := outputs.last_small_chunk(job))]
    return {
        "chunks": [(job, attempt, len(data)) for job, attempt, data in found],
        "payload": b"".join(data for _, _, data in found),
    }


@reads(requests.Journal)
def journal(context: Context, call: Call, request: requests.Journal) -> Waiting[replies.Journal]:
    engine = context.engine
    if request.after > engine.store.events.last_seq:
        raise RefusedError(
            f"the journal ends at {engine.store.events.last_seq}, so the cursor "
            f"{request.after} is not from this instance"
        )
    while request.wait and request.after == engine.store.events.last_seq:
        yield ANY_EVENT
    events, horizon = engine.store.events, engine.store.purge.journal_horizon
    if request.after < horizon and request.horizon not in (None, horizon):
        raise RefusedError(
            f"events after the cursor {request.after} have been purged; "
            f"the journal is whole after {horizon}, or read what is left by giving no cursor"
        )
    entries = events.journal(request.after)
    cursor = entries[-1][0] if entries else events.last_seq
    if not call.client.is_owner:
        own = {j for j in {job for _, job, _ in entries} if engine.user_of(j) == call.client.userid}
        entries = [entry for entry in entries if entry[1] in own]
    return {"entries": entries, "cursor": cursor, "last": events.last_seq, "horizon": horizon}


@reads(requests.Watch)
def watch(context: Context, call: Call, request: requests.Watch) -> Waiting[replies.Watch]:
    engine = context.engine
    watched = context.watches.of(call.client, request.log, request.event, request.output)
    # What has already happened goes into this reply and is not kept, so repeats hold nothing.
    outcomes = {job_id: _outcome(engine, watched, job_id) for job_id in set(request.ids)}
    watched.add(job_id for job_id, reached in outcomes.items() if reached is None)
    past = {i: reached for i in request.ids if (reached := outcomes[i]) is not None}
    rows = rows_by_id(engine.database.connection, list(past))
    settled = [(rows[job_id], reached) for job_id, reached in past.items()]
    while request.wait and watched.waiting and not (settled or watched.settled or watched.printed):
        yield watched
    settled += watched.take_settled(PAGE_ROWS)
    printed, watched.printed = sorted(watched.printed), set()
    return {
        "settled": [(Raw(row), reached) for row, reached in settled],
        "printed": printed,
    }


def _outcome(engine: Engine, watched: Watch, job_id: int) -> bool | None:
    """Whether the job has had the event, or None if it still may. Notes any output."""
    job = engine.core.jobs.get(job_id)
    if job is None:
        engine.require_known(job_id)
    if (watched.log, watched.event) == ("main", "clean"):
        reached = job is None
    else:
        events = engine.store.events.all_of(job_id, watched.log)
        reached = any(event.name == watched.event for event in events)
    if watched.output and (job is None or job.attempt) and engine.store.outputs.exists(job_id):
        watched.printed.add(job_id)
    return reached if reached or job is None else None


@reads(requests.Document)
def document(context: Context, call: Call, request: requests.Document) -> replies.Document:
    engine = context.engine
    job = engine.any_job(request.id)
    if request.key == "jobspec":
        jobspec = as_written(join_jobspec(engine.store.jobspecs.parts(request.id)))
        return {"document": with_updates(jobspec, {} if request.base else job.jobspec_updates)}
    if job.attempt is None:
        raise RefusedError("the job has not been given resources, so it has no R")
    if request.base:
        events = engine.store.events.all_of(job.id, "main")
        return {"document": next(e.context["R"] for e in events if e.name == "alloc" and e.context)}
    return {
        "document": job.attempt.resources._replace(
            expiration=job.attempt.limit.expiration, pools=job.attempt.pools
        ).to_dict()
    }
