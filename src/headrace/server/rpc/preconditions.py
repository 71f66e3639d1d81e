"""What a request may have to wait for before it acts. Each is for `yield from`.

`prepare` runs before every handler. It checks a guest's rights, makes space on a full disk if the
request leads out of that, and recalls the prefetched jobs that the request would change or
overtake. So a handler never races with an agent.
"""

from collections.abc import Collection, Generator, Hashable
from typing import Any

from headrace.core.face.core import CoreFace
from headrace.errors import RefusedError, StateError
from headrace.model.job.urgency import parse_urgency
from headrace.model.jobspec.updates import THROTTLE_PATH
from headrace.protocol import requests
from headrace.server.engine import Engine
from headrace.server.instance.phases import Phase
from headrace.server.rpc.access import authorize_guest
from headrace.server.rpc.calls import PHASE_CHANGE, PREFETCH_CHANGE
from headrace.server.rpc.clients import Client
from headrace.server.rpc.context import Context

# These need to know whether their one job has started, or may keep it from succeeding.
_RECALL_THEIR_JOB = (
    requests.Raise,
    requests.Kill,
    requests.Requeue,
    requests.Metrics,
    requests.Emit,
)
# These change what their job holds, which can then no longer pass to the next.
_RECALL_ITS_FOLLOWERS = (requests.Update, requests.Grow, requests.Shrink, requests.Suspend)
# These may change any job, what it waits for, or where it can run.
_RECALL_ALL = (
    *(requests.CancelAll, requests.CancelDag, requests.Rerun, requests.SetUrgencies),
    *(requests.DrainNodes, requests.SetQueues, requests.LoadPolicy, requests.UpdateJobs),
)
# These are the ways out of a full disk, so they may spend the reserve.
_FREE_SPACE = (
    *(requests.Raise, requests.Kill, requests.CancelAll, requests.CancelJobs, requests.CancelDag),
    *(requests.Purge, requests.Shutdown),
)


def prepare(
    engine: Engine, client: Client, request: requests.Request[Any]
) -> Generator[Hashable, None, None]:
    if not client.is_owner:
        authorize_guest(engine, client.userid, request)
    if isinstance(request, _FREE_SPACE):
        engine.reserve.spend_if_full()
    while engine.core.prefetched and (ids := _jobs_to_recall(engine.core, request)):
        engine.core.recall(ids)
        with engine.core.prefetch_paused():
            yield PREFETCH_CHANGE


def _jobs_to_recall(core: CoreFace, request: requests.Request[Any]) -> Collection[int]:
    if isinstance(request, _RECALL_THEIR_JOB):
        return core.bound_up_with([request.id])
    if isinstance(request, requests.Update) and THROTTLE_PATH in request.updates:
        return core.prefetched
    if isinstance(request, _RECALL_ITS_FOLLOWERS):
        return core.bound_up_with([request.id], all_followers=True)
    if isinstance(request, requests.CancelJobs):
        return core.bound_up_with(request.ids)
    if isinstance(request, requests.SetUrgency):
        outranked = core.outranked_by(parse_urgency(request.urgency))
        return [*core.bound_up_with([request.id]), *outranked]
    if isinstance(request, requests.Submit):
        return core.outranked_by(parse_urgency(request.urgency))
    return core.prefetched if isinstance(request, _RECALL_ALL) else ()


def cannot_write(state_path: str, cause: object) -> StateError:
    return StateError(
        f"cannot write to {state_path}: {cause}; free some space there, perhaps with "
        "`headrace cancel` and `headrace job purge`, which still work"
    )


def until_running(context: Context) -> Generator[Hashable, None, None]:
    """Resumes an instance that was shut down."""
    phases = context.phases
    if not context.engine.reserve.refill():
        raise cannot_write(context.ownership.state.path, "the disk is full")
    phases.resume()
    while phases.phase is Phase.STARTING:
        yield PHASE_CHANGE
    if phases.phase is not Phase.RUNNING:
        raise RefusedError("the instance is shutting down; try again when it has stopped")
