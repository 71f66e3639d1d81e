"""Relays standard input to a job's tasks. It is not stored: the sender holds each piece until
the agents have it, and sends it again after a restart."""

from headrace.formats import idset
from headrace.protocol import replies, requests
from headrace.protocol.agent_messages import Feed
from headrace.server.cluster.agents import AgentLink
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, reads


@reads(requests.Input)
def feed(context: Context, call: Call, request: requests.Input) -> Waiting[replies.Input]:
    engine, agents, sender = context.engine, context.agents, request.sender
    engine.require_known(request.id)
    idset.parse_ranges(request.tasks or "")
    sent: set[AgentLink] = set()
    try:
        while (job := engine.core.jobs.get(request.id)) and not job.fatal:
            if job.attempt and (job.attempt.outcome.requeued or job.attempt.number > 1):
                break  # what the first attempt read cannot be given again
            if job.attempt:
                waiting = False
                for rank in (shard for shard in job.attempt.live if shard >= 0):
                    link = agents.links.get(rank)
                    if link and link not in sent and job.attempt.shards[rank].started:
                        sent.add(link)
                        link.input_taken[sender] = -1
                        piece = (
                            sender,
                            request.number,
                            request.tasks,
                            call.payload,
                            request.eof,
                            request.window,
                        )
                        agents.instruct(link, Feed(job.id, job.attempt.number, *piece))
                    waiting |= link is None or link.input_taken.get(sender) != request.number
                if not waiting:
                    return {"open": True}
            yield request.id
        return {"open": False}
    finally:
        for link in sent:
            link.input_taken.pop(sender, None)
