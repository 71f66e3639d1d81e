"""All that a job's own page shows: its row, `why`, events, last output, memory and metrics."""

from collections import deque
from operator import attrgetter
from typing import NamedTuple

from headrace.client.instance import Instance
from headrace.errors import RefusedError, UnknownJobError
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo
from headrace.model.job.readings import Reading
from headrace.views.gather.detail import Line, predicate_of, read_last_lines

Series = list[tuple[float, float]]  # times and values

_LAST_EVENTS = 200


class Dossier(NamedTuple):
    job: JobInfo
    why: str
    is_open: bool  # to this user. Of another's job, a guest gets only the row.
    events: list[Event]  # the last ones, without those that report metrics
    output: list[Line]
    readings: list[Reading]  # of each attempt, those of the node where it had the most memory
    metrics: dict[str, Series]


def read_dossier(instance: Instance, job_id: str) -> Dossier:
    job = instance.job(job_id)
    info = job.info()
    why = predicate_of(instance, info)
    events, metrics = deque[Event](maxlen=_LAST_EVENTS), dict[str, Series]()
    try:
        for event in job.events():
            if event.name != "metric":
                events.append(event)
                continue
            for name, value in (event.context or {}).items():
                metrics.setdefault(name, []).append((event.timestamp, value))
    except UnknownJobError:
        raise
    except RefusedError:
        return Dossier(info, why, False, [], [], [], {})
    output = read_last_lines(instance, job.id)
    return Dossier(
        info, why, True, list(events), output, _of_fullest_nodes(job.readings()), metrics
    )


def _of_fullest_nodes(readings: list[Reading]) -> list[Reading]:
    fullest = {each.attempt: each.rank for each in sorted(readings, key=attrgetter("memory"))}
    return [each for each in readings if each.rank == fullest[each.attempt]]
