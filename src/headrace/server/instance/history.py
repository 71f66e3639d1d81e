"""Purges in slices, on request and by the `[history]` policy."""

import glob
import logging
import os
import shutil
import time
from collections.abc import Generator, Hashable, Iterator, Sequence

from headrace.config.settings import HistoryConfig
from headrace.formats.text import plural
from headrace.model.job.states import Result
from headrace.server.engine import Engine
from headrace.server.rpc.calls import NEXT_STEP
from headrace.system.reactor import Reactor
from headrace.system.statedir import nests_of

_SLICE_JOBS = 2000
_CHECK_SECONDS = 2.0
_GRACE_SECONDS = 3.0  # for whoever waits on a job to read its result

log = logging.getLogger(__name__)

Purging = Generator[Hashable, None, int]


def ended_jobs(engine: Engine) -> int:
    return sum(n for _, status, n in engine.store.counts() if status in set(Result))


def purge_ids(engine: Engine, ids: Sequence[int]) -> Purging:
    removed = 0
    for start in range(0, len(ids), _SLICE_JOBS):
        yield from _after_verdicts(engine)
        removed += engine.store.purge.remove_jobs(ids[start : start + _SLICE_JOBS])
        yield NEXT_STEP
    yield from _tidy(engine)
    return removed


def purge_oldest(engine: Engine, older_than: float, keep: int | None, latest: float) -> Purging:
    """Removes jobs that ended before `older_than` or are beyond the newest `keep`.

    None that ended after `latest` is touched, so that the work has an end.
    """
    removed = 0
    while True:
        yield from _after_verdicts(engine)
        surplus = 0 if keep is None else ended_jobs(engine) - keep
        oldest = engine.store.purge.oldest(_SLICE_JOBS, latest)
        ids = [job for n, (end, job) in enumerate(oldest) if n < surplus or end < older_than]
        if not ids:
            break
        removed += engine.store.purge.remove_jobs(ids)
        yield NEXT_STEP
    if removed:
        yield from _tidy(engine)
    return removed


def _after_verdicts(engine: Engine) -> Iterator[Hashable]:
    """A restart judges dependencies anew, so a job stays until its end has had its effect."""
    while engine.core.workflows.verdicts_pending:
        yield NEXT_STEP


def _tidy(engine: Engine) -> Iterator[Hashable]:
    while engine.store.purge.remove_output() or engine.store.purge.remove_empty_dags():
        yield NEXT_STEP
    nests = nests_of(os.path.dirname(engine.database.path))
    for job_id in engine.store.nests.remove_purged():
        for path in glob.glob(os.path.join(glob.escape(nests), f"{job_id}.*")):
            shutil.rmtree(path, ignore_errors=True)
        yield NEXT_STEP
    for _ in engine.store.purge.remove_past_generations(
        lambda *key: engine.core.workflows.symbol_in_use(*key)
    ):
        yield NEXT_STEP
    for _ in engine.store.purge.release_space():
        yield NEXT_STEP
    engine.database.checkpoint_wanted = True
    yield NEXT_STEP


class HistoryPolicy:
    def __init__(self, reactor: Reactor, engine: Engine, config: HistoryConfig) -> None:
        self._reactor = reactor
        self._engine = engine
        self._config = config
        if config.max_age is not None or config.max_jobs is not None:
            reactor.after(0, self._begin)

    def _begin(self) -> None:
        now, config = time.time(), self._config
        # A bulk submit waits for its jobs only once it has sent them all.
        if time.monotonic() - self._engine.bulk_submitted_at < _GRACE_SECONDS:
            self._reactor.after(_CHECK_SECONDS, self._begin)
            return
        older_than = now - config.max_age_seconds
        self._go_on(self._purge(older_than, now - _GRACE_SECONDS))

    def _purge(self, older_than: float, latest: float) -> Iterator[Hashable]:
        keep = self._config.max_jobs
        if removed := (yield from purge_oldest(self._engine, older_than, keep, latest)):
            log.info("history: purged %s", plural(removed, "job"))

    def _go_on(self, purging: Iterator[Hashable]) -> None:
        more = False
        try:
            more = next(purging, None) is not None
        finally:  # after a failed write too, the policy must come round again
            if more:
                self._reactor.after(0, lambda: self._go_on(purging))
            else:
                self._reactor.after(_CHECK_SECONDS, self._begin)
