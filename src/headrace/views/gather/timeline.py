"""Which cores a job held, and when: from its row if that is enough, else from its events."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from headrace.formats import hostlist, idset
from headrace.model.job.eventlog import Event
from headrace.model.job.fold import JobFold
from headrace.model.job.held import CHANGES
from headrace.model.job.info import JobInfo
from headrace.model.job.states import Result
from headrace.model.resources.gpus import Gpu, as_number
from headrace.model.resources.rset import NodeShare
from headrace.views.gather.values import JobRecord, Node, NodeGpus, Span

_ONE_NODE = re.compile(r"rank([0-9]+)/core(\[[-,0-9]+\]|[0-9]+)(?:,gpu\S+)?")
_GROUP = re.compile(r"rank\[?([-,0-9]+)\]?/core\[?([-,0-9]*[0-9])")
_CHANGING = frozenset({"resizes", "suspended"})  # annotations
_ORDER = attrgetter("start", "share.rank")


class Holding(NamedTuple):
    share: NodeShare
    start: float
    end: float | None  # None while it is still held
    attempt: int = 1
    retried: bool = False
    gpus: float = 0.0


def holdings_of(job: JobInfo, read_events: Callable[[], Iterable[Event]]) -> list[Holding]:
    if job.t_run is None:
        return []
    summary = job.annotations.get("sched", {}).get("resource_summary", "")
    share = _only_share(summary, job.nodelist)
    # `attempt` is also 1 while a job waits for its retry, or if it was canceled while waiting.
    plain = job.running or (job.result and not job.exception) or job.result is Result.TIMEOUT
    if share and plain and job.attempt == 1 and _CHANGING.isdisjoint(job.annotations):
        if job.t_inactive:
            gpus = job.gpu_seconds / max(job.t_inactive - job.t_run, 1e-6)
            return [Holding(share, job.t_run, job.t_inactive, gpus=gpus)]
        if "gpu" not in summary:  # the row does not say how much of one
            return [Holding(share, job.t_run, None)]
    return list(holdings_from(read_events()))


def holdings_in_row(job: JobInfo) -> list[Holding]:
    """All that the job had, as if for its whole run. The row knows nothing of releases."""
    summary = job.annotations.get("sched", {}).get("resource_summary", "")
    cores = {
        rank: tuple(idset.parse(some))
        for ranks, some in _GROUP.findall(summary)
        for rank in idset.parse(ranks)
    }
    if not (job.t_run and job.ranks and job.nodelist and (job.running or job.result)):
        return []
    hosts = zip(idset.parse(job.ranks.strip("[]")), hostlist.parse(job.nodelist), strict=False)
    return [
        Holding(NodeShare(rank, host, cores[rank]), job.t_run, job.t_inactive, job.attempt or 1)
        for rank, host in hosts
        if rank in cores
    ]


def holdings_from(events: Iterable[Event]) -> Iterator[Holding]:
    job, held = JobFold(), dict[NodeShare, Holding]()
    ended: list[Holding] = []  # in the latest attempt
    for event in events:
        job.apply(event)
        if event.name not in CHANGES or (attempt := job.attempt) is None:
            continue
        now = dict.fromkeys(attempt.holding.nodes)
        ended += [held.pop(s)._replace(end=event.timestamp) for s in list(held) if s not in now]
        for s in (share for share in now if share not in held):
            held[s] = Holding(s, event.timestamp, None, attempt.number, gpus=s.ngpus)
        if not held:
            retried = event.name == "requeue" and "free" not in (event.context or {})
            yield from (holding._replace(retried=retried) for holding in sorted(ended, key=_ORDER))
            ended = []
    yield from sorted((*ended, *held.values()), key=_ORDER)


def lay_out(
    sizes: dict[tuple[int, str], int], jobs: list[tuple[JobRecord, list[Holding]]], now: float
) -> tuple[list[Node], list[Span]]:
    """`sizes` has cores by rank and host. A node that has gone gets as many as its jobs show."""
    shares = {holding.share for _, holdings in jobs for holding in holdings}
    for share in shares:
        key = share.rank, share.host
        sizes[key] = max(sizes.get(key, 0), max(share.cores, default=0) + 1)
    index = {key: number for number, key in enumerate(sorted(sizes))}
    runs = {share: list(idset.runs(share.cores)) for share in shares}

    def spans() -> Iterator[Span]:
        for number, (record, holdings) in enumerate(jobs):
            for share, start, end, attempt, retried, _ in holdings:
                status = "running" if record.status == "pending" else record.status
                outcome, node = "retried" if retried else status, index[share.rank, share.host]
                until = max(start, end or now)
                for low, high in runs[share]:
                    yield Span(number, node, low, high - low + 1, start, until, outcome, attempt)

    return [Node(host, sizes[rank, host]) for rank, host in index], list(spans())


def gpu_use(
    gpus: Mapping[tuple[int, str], Sequence[Gpu]],
    holdings: Iterable[Holding],
    span: tuple[float, float],
) -> list[NodeGpus]:
    """`gpus` are by rank and host. A node that has gone gets as many as one job has had there."""
    seconds, most = (
        defaultdict[tuple[int, str], float](float),
        defaultdict[tuple[int, str], int](int),
    )
    for holding in (holding for holding in holdings if holding.gpus):
        key = holding.share.rank, holding.share.host
        seconds[key] += holding.gpus * max(
            0, (holding.end or span[1]) - max(holding.start, span[0])
        )
        most[key] = max(most[key], math.ceil(round(holding.gpus, 2)))
    rows = []
    for key in sorted({*seconds, *(key for key in gpus if gpus[key])}):
        own = gpus.get(key) or [Gpu()] * most[key]
        kinds = ", ".join(dict.fromkeys(filter(None, map(Gpu.describe, own))))
        rows.append(NodeGpus(key[1], as_number(sum(gpu.part for gpu in own)), kinds, seconds[key]))
    return rows


@lru_cache(maxsize=65536)
def _only_share(summary: str, host: str | None) -> NodeShare | None:
    match = _ONE_NODE.fullmatch(summary)
    if not (match and host):
        return None
    return NodeShare(int(match[1]), host, tuple(idset.parse(match[2].strip("[]"))))
