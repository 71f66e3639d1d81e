"""`flux.job.FluxExecutorFuture`: a job's id, events and exit code, with callbacks for each."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

from headrace.compat.flux.api.refusals import Partial
from headrace.formats.jobid import JobID
from headrace.model.job import events
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo
from headrace.views.fields import compact

MAIN_EVENTS = frozenset(
    kind.name
    for kind in vars(events).values()
    if isinstance(kind, type) and issubclass(kind, events.MainEvent) and kind.name
)


class EventLogEvent(NamedTuple):
    timestamp: float
    name: str
    context: dict[str, Any]

    @property
    def context_string(self) -> str:
        return compact(self.context) if self.context else ""

    def __str__(self) -> str:
        return f"{self.timestamp:.5f}: {self.name} {self.context}"


class JobException(RuntimeError):  # noqa: N818
    """What ended a job. Snakemake takes a RuntimeError to mean that a job did not complete."""

    def __init__(self, event: EventLogEvent) -> None:
        super().__init__(event)
        self.timestamp = event.timestamp
        self.type: str = event.context["type"]
        self.severity: int = event.context["severity"]
        self.note: str = event.context.get("note", "")

    def __str__(self) -> str:
        # PSI/J knows a cancellation by `type=cancel`.
        return f"job.exception: type={self.type}" + (f": {self.note}" if self.note else "")


class FluxExecutorFuture(Future[int], Partial):
    """Running from the start, since its job is already submitted: `cancel` returns False."""

    EVENTS = MAIN_EVENTS

    def __init__(self, submitted: JobID | Exception) -> None:
        super().__init__()
        self._submitted = submitted
        self._events: list[EventLogEvent] = []
        self._event_callbacks: list[tuple[str, Callable[[Self, EventLogEvent], object]]] = []
        self._event_lock = threading.RLock()  # so that each callback sees events once, in order
        self.set_running_or_notify_cancel()
        if isinstance(submitted, Exception):
            self.set_exception(submitted)

    def jobid(self, timeout: float | None = None) -> JobID:
        if isinstance(self._submitted, Exception):
            raise self._submitted
        return self._submitted

    def add_jobid_callback(self, callback: Callable[[Self], object]) -> Self:
        if not isinstance(self._submitted, Exception):
            self._call(callback)
        return self

    def add_event_callback(
        self, event: str, callback: Callable[[Self, EventLogEvent], object]
    ) -> Self:
        """Calls back for each event of that name, past ones too."""
        with self._event_lock:
            self._event_callbacks.append((event, callback))
            for past in [past for past in self._events if past.name == event]:
                self._call(callback, past)
        return self

    def add_done_callback(self, fn: Callable[[Any], object]) -> Self:  # type: ignore[override]
        super().add_done_callback(fn)
        return self

    def catch_up(self, eventlog: list[Event]) -> None:
        """Private: takes the eventlog from its start, and passes on what is new in it."""
        with self._event_lock:
            for timestamp, name, context in eventlog[len(self._events) :]:
                self._events.append(event := EventLogEvent(timestamp, name, context or {}))
                for wanted, callback in list(self._event_callbacks):
                    if wanted == name:
                        self._call(callback, event)

    def settle(self, info: JobInfo) -> None:
        """Private: sets the ended job's result. An exception before a good retry does not count."""
        if info.exception and info.exception.severity == 0 and not info.success:
            times = [event.timestamp for event in self._events if event.name == "exception"]
            event = EventLogEvent(max(times, default=0), "exception", info.exception._asdict())
            self.set_exception(JobException(event))
        else:
            assert info.returncode is not None
            self.set_result(info.returncode)

    def _call(self, callback: Callable[..., object], *arguments: object) -> None:
        try:
            callback(self, *arguments)
        except Exception:
            logging.getLogger("flux.job").exception("a callback of %r failed", self)
