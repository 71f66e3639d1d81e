"""Requests about the instance as a whole."""

import os
import shlex
import sys

from headrace.errors import RefusedError
from headrace.protocol import replies, requests
from headrace.protocol.frames import CLIENT_PROTOCOL, FIRST_TO_COMPARE
from headrace.server.instance.backup import write_backup
from headrace.server.instance.phases import Phase
from headrace.server.rpc.calls import EXIT, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.version import __version__


@reads(requests.Hello)
def hello(context: Context, call: Call, request: requests.Hello) -> Waiting[replies.Hello]:
    if request.protocol < FIRST_TO_COMPARE:
        stop = shlex.join([sys.executable, "-m", "headrace", "shutdown"])
        raise RefusedError(
            f"the running manager is a newer Headrace, {__version__}; upgrade this one too. "
            f"`{stop}` stops the manager, and cancels its running jobs"
        )
    phases = context.phases
    if phases.phase in (Phase.LEAVING, Phase.GONE) or context.ownership.is_displaced():
        yield EXIT  # the client sees us go, and starts another manager
    return {
        "protocol": CLIENT_PROTOCOL,
        "dormant": phases.phase is Phase.DORMANT,
        "takes_nodes": phases.takes_nodes,
        "pid": os.getpid(),
        "host": os.uname().nodename,
        "userid": call.client.userid,
    }


@reads(requests.Describe)
def describe(context: Context, call: Call, request: requests.Describe) -> replies.Describe:
    core, links, settings = context.engine.core, context.agents.links, context.ownership.settings
    return {
        "pid": os.getpid(),
        "uri": context.ownership.uri,
        "state_dir": context.ownership.state.path,
        "phase": context.phases.phase,
        "owner": os.geteuid(),
        "started_at": context.started_at,
        "size": len(core.nodes.known) or settings.local_agents,
        "depth": settings.nest.depth if settings.nest else 0,
        "provider": settings.provider_name,
        "expiration": core.nodes.last_end or None,
        "version": __version__,
        "agents": [
            {
                "rank": rank,
                "host": link.hello.host,
                "pid": link.hello.pid,
                "ncores": link.hello.ncores,
                "ngpus": link.hello.ngpus,
                **dict(zip(("cores_used", "gpus_used"), core.nodes.used_on(rank), strict=True)),
            }
            for rank, link in sorted(links.items())
            if rank in core.nodes.up
        ],
    }


@writes(requests.Shutdown)
def shutdown(context: Context, call: Call, request: requests.Shutdown) -> Waiting[replies.Done]:
    context.phases.shut_down(request.interrupted)
    if not request.interrupted:
        context.phases.ended = "shutdown"
    if request.wait:
        context.awaiting_exit.append(call.client)
        yield EXIT  # answered as the manager's last act
    return {}


@reads(requests.Backup)
def back_up(context: Context, call: Call, request: requests.Backup) -> Waiting[replies.Backup]:
    """On a reader's snapshot, so that commits go on meanwhile."""
    state = context.ownership.state
    nests = yield from context.readers.run(
        lambda source: write_backup(source, state, request.destination, request.nested)
    )
    return {"nests_in_use": nests}
