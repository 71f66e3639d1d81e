"""The public face of the fold: any RFC 21 eventlog in, the job's state out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from headrace.errors import FormatError
from headrace.model.job.eventlog import Event, event_from_dict, parse_eventlog
from headrace.model.job.fold import JobFold
from headrace.model.job.outcome import JobException, returncode_of
from headrace.model.job.states import Result, State


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    """What an eventlog says of its job. A time is None until the job has reached that state."""

    state: State
    result: Result | None
    returncode: int | None
    waitstatus: int | None
    attempt: int | None
    userid: int
    urgency: int
    priority: int | None
    dependencies: tuple[str, ...]
    exception: JobException | None
    memo: dict[str, Any]
    t_submit: float
    t_depend: float | None
    t_priority: float | None
    t_sched: float | None
    t_run: float | None
    t_cleanup: float | None
    t_inactive: float | None


def replay(events: Iterable[Event | Mapping[str, Any]] | str) -> Replay:
    """Folds events, or the text of an eventlog, into a state. Unknown events are ignored."""
    job = JobFold()
    entries = parse_eventlog(events) if isinstance(events, str) else events
    number = 0
    for number, entry in enumerate(entries, 1):
        try:
            _apply(job, entry, first=number == 1)
        except FormatError as error:
            raise FormatError(f"event {number}: {error}") from None
    if not number:
        raise FormatError("the eventlog is empty")
    derived = {
        "returncode": returncode_of(job.result, job.waitstatus),
        "memo": job.memo or {},
        "dependencies": tuple(job.dependencies),
        "attempt": job.attempt and job.attempt.number,
    }
    folded = {name: getattr(job, name) for name in Replay.__slots__ if name not in derived}
    return Replay(**folded, **derived)  # type: ignore[arg-type]


def _apply(job: JobFold, entry: Event | Mapping[str, Any], first: bool) -> None:
    if not isinstance(entry, Event):
        entry = event_from_dict(dict(entry) if isinstance(entry, Mapping) else entry)
    if first and entry.name != "submit":
        raise FormatError(f"a job's eventlog begins with submit, not {entry.name!r}")
    try:
        job.apply(entry)
    except KeyError as error:
        raise FormatError(f"{entry.name} lacks {error.args[0]!r} in its context") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{entry.name} has a malformed context ({error})") from None
