"""The relay's requests: two to a nested instance, and two to the one around it."""

import hashlib

from headrace.core.workflow.waits import Answer
from headrace.errors import RefusedError
from headrace.model.jobspec.dependencies import checked_name
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import ANY_EVENT, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes


@reads(requests.ReadOutbox)
def read_outbox(
    context: Context, call: Call, request: requests.ReadOutbox
) -> Waiting[replies.Outbox]:
    while True:
        parent = context.engine.core.workflows.parent
        questions = {key: (q.dependency, q.cwd) for key, q in parent.questions().items()}
        promised, delivered, revision = parent.promised(), parent.delivered(), parent.revision
        digest = hashlib.sha256(ascii((list(questions), promised, delivered)).encode()).hexdigest()
        if digest != request.unlike:
            return {
                "questions": questions,
                "promised": promised,
                "delivered": delivered,
                "digest": digest,
            }
        while parent is context.engine.core.workflows.parent and parent.revision == revision:
            yield ANY_EVENT


@writes(requests.TakeAnswers)
def take_answers(context: Context, call: Call, request: requests.TakeAnswers) -> replies.Done:
    for description, (failure, cause) in request.answers.items():
        if cause is not None and cause.keys() != {"name", "result", "end"}:
            raise RefusedError("malformed request: a cause has a name, a result and an end")
        context.engine.core.workflows.parent.answer(description, Answer(failure, cause))
    return {}


@reads(requests.AskParent)
def ask_parent(
    context: Context, call: Call, request: requests.AskParent
) -> Waiting[replies.Answers]:
    while True:
        core, asker = context.engine.core, context.engine.active_job(request.id)
        questions = {
            description: core.workflows.question(asker, dependency, cwd, call.client.is_owner)
            for description, (dependency, cwd) in request.questions.items()
        }
        while core is context.engine.core:  # a failed commit replaces it
            answers = {
                key: (a.failure, a.cause) for key, q in questions.items() if (a := q.answer())
            }
            if answers:
                return {"answers": answers}
            yield ANY_EVENT


@writes(requests.Deliver)
def deliver(context: Context, call: Call, request: requests.Deliver) -> replies.Done:
    for name in (*request.promised, *request.delivered):
        checked_name(name.removeprefix("file://"), "the symbol's")
    job = context.engine.active_job(request.id)
    context.engine.core.workflows.deliver(job, request.promised, request.delivered)
    return {}
