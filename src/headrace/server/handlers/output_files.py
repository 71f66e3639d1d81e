"""Says which files a job's output goes to, and has their nodes' agents read them.

A client names a file only by its place in that list, so it can reach no other path.
"""

import os
import time
from itertools import chain

from headrace.errors import RefusedError
from headrace.formats.text import to_bytes
from headrace.protocol import replies, requests
from headrace.protocol.agent_messages import FilePiece, ReadFile
from headrace.server.cluster.agents import AgentLink
from headrace.server.instance.phases import Phase
from headrace.server.output_files import OutputFile, whereabouts
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, reads

_RECONNECT_SECONDS = 5.0  # for the agents to find a manager that has just started
_ANSWER_SECONDS = 10.0
_LOOK_SECONDS = 0.1


@reads(requests.LocateOutput)
def locate(
    context: Context, call: Call, request: requests.LocateOutput
) -> Waiting[replies.OutputFiles]:
    while (
        request.follows
        and context.phases.phase is Phase.DORMANT
        and request.id in context.engine.core.jobs
    ):
        yield request.id  # which is refused, with the way to start the instance
    found = whereabouts(context.engine, request.id)
    return {
        "files": [(file.path, file.host, started) for file, started in found.files],
        "has_more_files": found.has_more_files,
        "userid": found.userid,
        "is_call": found.is_call,
        "ended": request.id not in context.engine.core.jobs,
    }


@reads(requests.ReadOutput)
def read(context: Context, call: Call, request: requests.ReadOutput) -> Waiting[replies.FilePiece]:
    found = whereabouts(context.engine, request.id)
    if request.file >= len(found.files) or not found.files[request.file][1]:
        raise RefusedError("the job has no such file of output")
    file, token = found.files[request.file][0], os.urandom(8).hex()
    place = to_bytes(file.path), request.offset, request.size
    asked = ReadFile(request.id, token, found.userid, *place)
    agents, give_up = context.agents, time.monotonic() + _ANSWER_SECONDS
    asked_of = None
    agents.file_pieces[token] = None
    try:
        while not (piece := agents.file_pieces[token]):
            link = _link_to(context, file)
            if link is None and not _may_reconnect(context, file):
                return {"fate": "unreached", "cause": "the node is down"}
            if time.monotonic() > give_up:
                return {"fate": "silent", "cause": f"no answer in {_ANSWER_SECONDS:.0f} s"}
            if link and link is not asked_of:
                agents.instruct(asked_of := link, asked)
            timer = agents.wake_after(_LOOK_SECONDS, request.id)
            yield request.id
            timer.cancel()
    finally:
        del agents.file_pieces[token]
    return _reply(piece)


def _link_to(context: Context, file: OutputFile) -> AgentLink | None:
    """By the host, since ranks are dealt anew in a later allocation."""
    links, up = context.agents.links, context.engine.core.nodes.up
    for link in chain([links.get(file.rank)], links.values()):
        if link and link.hello.host == file.host and link.rank in up and _is_welcomed(link):
            return link
    return None


def _is_welcomed(link: AgentLink) -> bool:
    return link.takes_orders and link.acknowledged is not None


def _may_reconnect(context: Context, file: OutputFile) -> bool:
    if context.phases.phase not in (Phase.STARTING, Phase.RUNNING):
        return False
    if link := context.agents.links.get(file.rank):
        return link.hello.host == file.host and not _is_welcomed(link)
    node = context.engine.core.nodes.known.get(file.rank)
    is_new = time.time() - context.started_at < _RECONNECT_SECONDS
    return bool(is_new and node and node.whole.host == file.host)


def _reply(piece: FilePiece) -> replies.FilePiece:
    if piece.too_early:
        return {"fate": "early"}
    if piece.cause:
        return {"fate": "failed", "cause": piece.cause}
    return {
        "fate": "read",
        "file_size": piece.file_size,
        "identity": piece.identity,
        "payload": piece.data,
    }
