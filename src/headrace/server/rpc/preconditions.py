"""What a handler may have to wait for before it acts. Each is for `yield from`."""

from collections.abc import Generator, Hashable

from headrace.core.job import Job
from headrace.errors import RefusedError
from headrace.server.engine import Engine
from headrace.server.instance.phases import Phase
from headrace.server.rpc.calls import PHASE_CHANGE, PREFETCH_CHANGE
from headrace.server.rpc.context import Context


def recall_prefetched(engine: Engine) -> Generator[Hashable, None, None]:
    """Afterwards no job can start without the manager's knowledge."""
    while engine.core.prefetch.jobs:
        engine.core.prefetch.recall()
        yield PREFETCH_CHANGE


def steady_job(engine: Engine, job_id: int) -> Generator[Hashable, None, Job]:
    if job_id in engine.core.prefetch.jobs:
        yield from recall_prefetched(engine)
    return engine.active_job(job_id)


def until_running(context: Context) -> Generator[Hashable, None, None]:
    """Resumes an instance that was shut down."""
    phases = context.phases
    phases.resume()
    while phases.phase is Phase.STARTING:
        yield PHASE_CHANGE
    if phases.phase is not Phase.RUNNING:
        raise RefusedError("the instance is shutting down; try again when it has stopped")
