"""The core and the store, kept in step. Everything in the manager reaches them through here,
because both are replaced when a commit fails."""

import gc
import logging
import math
import time
from collections.abc import Callable

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.errors import RefusedError, UnknownJobError
from headrace.formats.settings import Settings
from headrace.store.database import Database
from headrace.store.store import Store
from headrace.system.daemon import return_free_memory
from headrace.system.plugins import DEPENDENCY_SCHEMES, SCHEDULERS, Installed

log = logging.getLogger(__name__)


class Engine:
    core: Core
    store: Store

    def __init__(self, database: Database, settings: Settings, ring: Callable[[], None]) -> None:
        self._ring = ring
        self.database = database
        self._settings = settings
        self._peak_jobs = 0
        self.bulk_submitted_at = -math.inf
        self.on_load: Callable[[Core], None] = lambda core: None
        self.scheduling = False
        self.scheduling_holds = 0  # requests that want no job started until they are done

    def load(self) -> None:
        """Makes memory match the disk, dropping whatever was not committed."""
        self.database.rollback()
        self.store = store = Store(self.database)
        now = time.time()
        self.core = Core(
            self._settings.config,
            store.workflows,
            store.id_generator(now),
            store.saved(),
            now,
            policies=Installed(SCHEDULERS),
            schemes=Installed(DEPENDENCY_SCHEMES),
            ring=self._ring,
        )
        self.on_load(self.core)

    def commit(self) -> Step:
        self.core.scheduling = self.scheduling and not self.scheduling_holds
        fault = self.core.scheduler.fault
        step = self.core.end()
        if self.core.scheduler.fault != fault:
            log.error("scheduling is suspended: %s", self.core.scheduler.fault)
        self.store.commit(step)
        self._peak_jobs = max(self._peak_jobs, len(self.core.jobs))
        if self._peak_jobs > 8 * len(self.core.jobs) + 5000:
            self._peak_jobs = 0
            # A little later, when the request that ended those jobs has let go of them too.
            self.core.timers.at(time.time() + 0.5, self._shrink)
        return step

    def _shrink(self) -> None:
        self.core.compact()
        if len(self.core.jobs) < 50_000:  # or a collection would take long
            gc.collect()  # empties Python's free lists, whose entries pin whole arenas
        return_free_memory()

    def seconds_until_due(self) -> float:
        """The core's timers follow the wall clock, which may step, so no sleep is very long."""
        if self.core.busy:
            return 0
        due = self.core.timers.next_due
        return math.inf if due is None else min(due - time.time(), 60.0)

    def require_known(self, job_id: int) -> None:
        known = job_id in self.core.jobs or self.core.ended_in_this_step(job_id)
        if not (known or self.store.has_job(job_id)):
            raise UnknownJobError

    def user_of(self, job_id: int) -> int | None:
        job = self.core.jobs.get(job_id) or self.core.ended_in_this_step(job_id)
        return job.userid if job else self.store.user_of(job_id)

    def any_job(self, job_id: int) -> Job:
        if job := self.core.workflows.by_id.find(job_id):
            return job
        raise UnknownJobError

    def active_job(self, job_id: int) -> Job:
        job = self.core.jobs.get(job_id)
        if job is None:
            self.require_known(job_id)
            raise RefusedError("the job is inactive")
        return job
