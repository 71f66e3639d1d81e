"""The public values for statistics and accounting."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.model.job.states import PENDING, RUNNING, Result
from headrace.protocol import replies
from headrace.system.users import username


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """How many jobs of all users there are of each kind, and how much of the nodes is in use."""

    pending: int
    running: int
    completed: int
    failed: int
    canceled: int
    timeout: int
    purged: int
    states: dict[str, int]  # by each state's name in lower case
    cores: int
    cores_used: int
    gpus: float
    gpus_used: float
    queues: dict[str, "Stats"] = field(default_factory=dict)


class Usage(NamedTuple):
    """What the jobs of one user, name, queue or DAG have held, and the CPU time that they took."""

    key: str
    jobs: int
    core_seconds: float
    gpu_seconds: float
    node_seconds: float
    cpu_seconds: float
    epilog_seconds: float = 0.0  # those of the core-seconds that went to epilogs


def stats_from(reply: replies.Stats, queues: Collection[str] | None = None) -> Stats:
    counts: Counter[str] = Counter()
    by_queue: dict[str, list[tuple[str, str, int]]] = {}
    for queue, status, jobs in reply["counts"]:
        if queues is None or queue in queues:
            counts[status] += jobs
        if queue and jobs and queues is None:
            by_queue.setdefault(queue, []).append((queue, status, jobs))
    states = {
        state.lower(): counts[state] for state in ("DEPEND", "PRIORITY", "SCHED", "RUN", "CLEANUP")
    }
    return Stats(
        pending=sum(counts[state] for state in PENDING),
        running=sum(counts[state] for state in RUNNING),
        completed=counts[Result.COMPLETED],
        failed=counts[Result.FAILED],
        canceled=counts[Result.CANCELED],
        timeout=counts[Result.TIMEOUT],
        purged=counts["PURGED"],
        states=states | {"inactive": sum(counts[result] for result in Result)},
        queues={
            name: stats_from({**reply, "counts": rows}, [name]) for name, rows in by_queue.items()
        },
        **reply["resources"],
    )


def usage_from(reply: replies.Rows) -> list[Usage]:
    rows = []
    for key, jobs, *seconds in reply["rows"]:
        amounts = (max(0.0, round(float(amount), 3)) for amount in seconds)
        rows.append(Usage(username(key) if isinstance(key, int) else key, int(jobs), *amounts))
    return sorted(rows, key=lambda row: (-row.core_seconds, row.key))
