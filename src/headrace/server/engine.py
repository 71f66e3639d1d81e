"""Holds the core and the store, and commits the one's steps to the other.

Both are replaced when a commit fails, so no code may keep either across a commit.
"""

import gc
import logging
import math
import time
from collections.abc import Callable

from headrace.config.settings import Settings
from headrace.core.core import Core
from headrace.core.face.core import CoreFace
from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.errors import RefusedError, UnknownJobError
from headrace.server.captured_output import CapturedOutput
from headrace.store.database import Database
from headrace.store.reserve import Reserve
from headrace.store.store import Store
from headrace.system.daemon import return_free_memory
from headrace.system.files import spare_bytes
from headrace.system.frozen_time import time_frozen
from headrace.system.plugins import DEPENDENCY_SCHEMES, SCHEDULERS, Installed
from headrace.system.users import username

_CLOCK_STEP_SECONDS = 1.0
_LEAST_BACKOFF_SECONDS = 1.0
_BACKOFF_FOR_EACH_SECOND_OF_LOADING = 4
_NO_READINGS_SECONDS = 600.0  # after a commit has failed

log = logging.getLogger(__name__)


class Engine:
    core: CoreFace
    store: Store
    output: CapturedOutput

    def __init__(self, database: Database, settings: Settings, wake: Callable[[], None]) -> None:
        self._wake = wake
        self.database = database
        self.reserve = Reserve(database)
        self._settings = settings
        self._peak_jobs = 0
        self._backoff_until = -math.inf
        self.bulk_submitted_at = -math.inf
        self.scheduling = False
        self.scheduling_holds = 0  # how many requests keep jobs from starting until they are done

    def load(self) -> None:
        """Makes memory match the disk, dropping whatever was not committed."""
        self.database.rollback()
        self.store = store = Store(self.database)
        now = time.time()
        self._clock_offset, self._time_frozen = now - time.monotonic(), time_frozen()
        core = Core(
            self._settings.config_in_effect,
            store.workflows,
            store.id_generator(now),
            store.saved(),
            now,
            policies=Installed(SCHEDULERS),
            schemes=Installed(DEPENDENCY_SCHEMES),
            username=username,
            wake=self._wake_unless_backing_off,
        )
        self.core = CoreFace(core)
        max_output = self._settings.config.history.max_output_bytes
        self.output = CapturedOutput(self.core, store, self.reserve, max_output)

    def reload(self) -> None:
        """Loads after a failed commit, and then backs off, since a retry would fail at once."""
        began, self._backoff_until = time.monotonic(), math.inf
        self.load()
        now = time.monotonic()
        backoff = max(_LEAST_BACKOFF_SECONDS, (now - began) * _BACKOFF_FOR_EACH_SECOND_OF_LOADING)
        self._backoff_until = now + backoff

    @property
    def backoff_seconds(self) -> float:
        """What is left of the back-off. Meanwhile, only a client's request causes a step."""
        return max(0.0, self._backoff_until - time.monotonic())

    def begin(self) -> None:
        now = time.time()
        if frozen := time_frozen() - self._time_frozen:
            now, self._time_frozen = time.time(), self._time_frozen + frozen
        offset = now - time.monotonic()
        if abs(offset - self._clock_offset) > _CLOCK_STEP_SECONDS:
            self.core.clock_stepped(offset - self._clock_offset)
            self._clock_offset = offset
        self.core.begin(now)
        if frozen:
            self.core.was_frozen(frozen)

    def commit(self) -> Step:
        fault = self.core.queues.fault
        step = self.core.end(self.scheduling and not self.scheduling_holds, self.reserve.spent)
        if self.core.queues.fault != fault:
            log.error("scheduling is suspended: %s", self.core.queues.fault)
        if step.readings and not self._has_space_for_readings():
            step.readings.clear()
        self.store.commit(step)
        self.reserve.adjust()
        self._peak_jobs = max(self._peak_jobs, len(self.core.jobs))
        if self._peak_jobs > 8 * len(self.core.jobs) + 5000:
            self._peak_jobs = 0
            # Wait a moment, since the request that ended those jobs still refers to them.
            self.core.call_at(time.time() + 0.5, self._shrink)
        return step

    def _has_space_for_readings(self) -> bool:
        """They are not worth a failed commit, which is the only sign of a quota that is used up."""
        if self.reserve.spent or time.monotonic() < self._backoff_until + _NO_READINGS_SECONDS:
            return False
        return spare_bytes(self.database.path) > self.database.bytes_to_checkpoint()

    def _shrink(self) -> None:
        self.core.compact()
        if len(self.core.jobs) < 50_000:  # or a collection would take long
            gc.collect()  # empties Python's free lists, whose entries pin whole arenas
        return_free_memory()

    def seconds_until_due(self) -> float:
        """The core's timers follow the wall clock, which may step, so no sleep is very long."""
        if (backoff := self.backoff_seconds) or self.core.busy:
            return backoff
        due = self.core.next_due
        return math.inf if due is None else min(due - time.time(), 60.0)

    def _wake_unless_backing_off(self) -> None:
        if not self.backoff_seconds:  # a step follows the back-off in any case
            self._wake()

    def require_known(self, job_id: int) -> None:
        known = job_id in self.core.jobs or self.core.ended_in_this_step(job_id)
        if not (known or self.store.has_job(job_id)):
            raise UnknownJobError

    def user_of(self, job_id: int) -> int | None:
        job = self.core.jobs.get(job_id) or self.core.ended_in_this_step(job_id)
        return job.userid if job else self.store.user_of(job_id)

    def any_job(self, job_id: int) -> Job:
        if job := self.core.find_job(job_id):
            return job
        raise UnknownJobError

    def active_job(self, job_id: int) -> Job:
        job = self.core.jobs.get(job_id)
        if job is None:
            self.require_known(job_id)
            raise RefusedError("the job is inactive")
        return job
