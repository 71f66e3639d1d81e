"""Watches a job's eventlogs, and looks up its records."""

import errno
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from headrace.cli.display.events import LOG_NAMES, read_events
from headrace.compat.flux.api.future import EventLogEvent, JobException
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.refusals import as_os_errors, not_offered
from headrace.compat.flux.api.reply import Reply, settle
from headrace.errors import UnknownJobError


def event_watch(
    flux_handle: Flux, jobid: int | str, eventlog: str = "eventlog"
) -> Iterator[EventLogEvent]:
    with as_os_errors():
        for time, name, context in read_events(flux_handle.instance.job(jobid), eventlog, True):
            yield EventLogEvent(time, name, context or {})


def event_wait(
    flux_handle: Flux,
    jobid: int | str,
    name: str,
    eventlog: str = "eventlog",
    raiseJobException: bool = True,  # noqa: N803
) -> EventLogEvent:
    for event in event_watch(flux_handle, jobid, eventlog):
        if event.name == name:
            return event
        if raiseJobException and event.name == "exception" and event.context["severity"] == 0:
            raise JobException(event)
    raise OSError(errno.ENODATA, f"the eventlog ended without the event {name!r}")


class JobEventWatchFuture(Reply[EventLogEvent | None]):
    """A reply for each event, and then one of None. Each outcome leads on to the next."""

    def __init__(self, flux_handle: Flux, events: Iterator[EventLogEvent]) -> None:
        super().__init__(flux_handle)
        self._await_next: Callable[[], object] | None = None
        self._is_canceled = False
        threading.Thread(target=self._read, args=(events, self._outcome), daemon=True).start()

    def get(self) -> EventLogEvent | None:
        event: EventLogEvent | None = self._outcome.result()[0]
        return None if self._is_canceled else event

    def get_event(self, autoreset: bool = True) -> EventLogEvent | None:
        event = self.get()
        if autoreset:
            self.reset()
        return event

    def reset(self) -> None:
        if self.get() is not None:
            self._outcome = self._outcome.result()[1]
            if self._await_next:
                self._await_next()

    def then(self, callback: Callable[..., object], *args: object, **kw: Any) -> Self:
        self._await_next = partial(super().then, callback, *args, **kw)
        self._await_next()
        return self

    def cancel(self) -> None:
        self._is_canceled = True
        settle(self._outcome, lambda: (None, None))

    def _read(self, events: Iterator[EventLogEvent], outcome: Future[Any]) -> None:
        while not self._is_canceled:
            settle(outcome, lambda: (next(events, None), Future()))
            if outcome.exception() or outcome.result()[0] is None:
                return
            outcome = outcome.result()[1]


def event_watch_async(
    flux_handle: Flux, jobid: int | str, eventlog: str = "eventlog"
) -> JobEventWatchFuture:
    return JobEventWatchFuture(flux_handle, event_watch(flux_handle, jobid, eventlog))


def job_kvs_lookup(
    flux_handle: Flux,
    jobid: int | str,
    keys: Iterable[str] = ("jobspec",),
    decode: bool = True,
    base: bool = False,
) -> dict[str, Any] | None:
    """What `job info` prints, by key. None if there is no such job."""
    job = flux_handle.instance.job(jobid)
    found: dict[str, Any] = {"id": job.id}
    with as_os_errors():
        try:
            for key in keys:
                if key in LOG_NAMES:
                    found[key] = "".join(f"{e.to_json()}\n" for e in read_events(job, key, False))
                elif key in ("jobspec", "R"):
                    document = (job.jobspec if key == "jobspec" else job.resource_set)(base=base)
                    found[key] = document if decode else json.dumps(document)
                else:
                    raise OSError(errno.ENOENT, not_offered(f"the key {key!r}"))
        except UnknownJobError:
            return None
    return found
