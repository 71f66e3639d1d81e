"""The request for what listings leave out unless they are asked: commands, files and the like."""

from itertools import islice

from msgspec import Raw

from headrace.formats import fastjson
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, reads
from headrace.store.details import DetailReader

_SLICE_JOBS = 100
_REPLY_BYTES = 2**22  # a single command may be megabytes long


@reads(requests.GetDetails)
def get_details(
    context: Context, call: Call, request: requests.GetDetails
) -> Waiting[replies.Rows]:
    engine, guest = context.engine, None if call.client.is_owner else call.client.userid
    rows: list[Raw] = []
    remaining, size = iter(request.ids), 0
    while size < _REPLY_BYTES and (ids := list(islice(remaining, _SLICE_JOBS))):
        if rows:
            yield NEXT_STEP
        # Made anew for each slice, since a failed commit replaces the core and the store.
        for details in DetailReader(engine.store, engine.core.jobs, guest).read(ids):
            if size < _REPLY_BYTES:
                rows.append(Raw(body := fastjson.dumps(details)))
                size += len(body)
    return {"rows": rows}
