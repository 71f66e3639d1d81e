"""An instance's statistics in the Prometheus text format."""

from collections.abc import Iterable, Iterator, Sequence

from headrace.client.history import Stats

_Sample = tuple[dict[str, str], float]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_RESULTS = ("completed", "failed", "canceled", "timeout")


def metric_lines(stats: Stats) -> Iterator[str]:
    """Metrics by queue have their own names, so that summing a metric counts no job twice."""
    queues = [({"queue": name}, queue) for name, queue in sorted(stats.queues.items())]
    scopes: list[tuple[str, list[tuple[dict[str, str], Stats]]]]
    scopes = [("", [({}, stats)]), ("queue_", queues)]
    for prefix, parts in scopes:
        states = [
            (labels | {"state": state}, count)
            for labels, part in parts
            for state, count in part.states.items()
        ]
        results = [
            (labels | {"result": result}, getattr(part, result))
            for labels, part in parts
            for result in _RESULTS
        ]
        yield from _family(f"{prefix}jobs", "Jobs in each state.", states)
        yield from _family(f"{prefix}job_results", "Inactive jobs with each result.", results)
    yield from _family("purged_jobs_total", "Jobs that have been purged.", [({}, stats.purged)])
    yield from _family("cores", "Cores of the instance.", [({}, stats.cores)])
    yield from _family("cores_used", "Cores that jobs hold.", [({}, stats.cores_used)])
    yield from _family("gpus", "GPUs of the instance.", [({}, stats.gpus)])
    yield from _family("gpus_used", "GPUs that jobs hold.", [({}, stats.gpus_used)])


def _family(name: str, meaning: str, samples: Sequence[_Sample]) -> Iterable[str]:
    if samples:
        yield f"# HELP headrace_{name} {meaning}"
        yield f"# TYPE headrace_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
        yield f"headrace_{name}{{{pairs}}} {value}" if pairs else f"headrace_{name} {value}"
