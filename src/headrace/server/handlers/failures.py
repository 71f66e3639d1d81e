"""The facts from which a client groups failures by their cause."""

from headrace.protocol import replies, requests
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, reads
from headrace.store import failures

_SLICE_JOBS = 200
_TAIL_BYTES = 4096


@reads(requests.FailedRoots)
def failed_roots(
    context: Context, call: Call, request: requests.FailedRoots
) -> Waiting[replies.Rows]:
    engine, userid = context.engine, call.client.userid
    while engine.core.busy:  # a failure may still be running down a chain
        yield NEXT_STEP
    dag = None if request.dag is None else engine.core.workflows.find_dag(userid, request.dag)
    rows = yield from context.readers.run(
        lambda connection: failures.failed_roots(connection, userid, dag, request.since)
    )
    return {"rows": rows}


@reads(requests.LastWords)
def last_words(context: Context, call: Call, request: requests.LastWords) -> Waiting[replies.Rows]:
    engine, rows = context.engine, list[tuple[str, str]]()
    for number, (job_id, attempt) in enumerate(request.attempts, 1):
        stderr = stdout = b""
        if call.client.is_owner or engine.user_of(job_id) == call.client.userid:
            stderr = engine.store.outputs.stderr_tail(job_id, attempt)[-_TAIL_BYTES:]
            stdout = failures.stdout_tail(engine.database.connection, job_id, attempt, _TAIL_BYTES)
        rows.append((stderr.decode(errors="replace"), stdout.decode(errors="replace")))
        if number % _SLICE_JOBS == 0:
            yield NEXT_STEP
    return {"rows": rows}
