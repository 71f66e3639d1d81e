"""Keeps a nested instance's nodes and those of its job in step, as either changes."""

import contextlib
import time

from headrace.client.job import Job
from headrace.client.link.pool import ConnectionPool
from headrace.errors import RefusedError
from headrace.formats import idset
from headrace.model.job.eventlog import Event
from headrace.model.jobspec.elasticity import RIGID, WANTED_NODES
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import shape_of
from headrace.protocol import requests

_LOOK_SECONDS = 0.5
_IDLE_SECONDS = 2.0  # longer than the gap between one inner job and the next
_SHARE_OF_GRACE = 0.5  # for inner jobs to end by themselves; the rest is for stopping them


def member_name(task: int) -> str:
    return f"task{task}"


class Stretching:
    def __init__(self, job: Job, attempt: int) -> None:
        self._job = job
        self._attempts_to_come = attempt
        jobspec = job.jobspec()
        elastic = jobspec["attributes"]["system"].get("elastic", {})
        self._grace: float = elastic.get("grace", RIGID.grace)
        self._sizes = shape_of(jobspec["resources"]).parts[0].size
        self.most_nodes = self._sizes.maximum if elastic.get("malleable") else 0
        self._ranks: dict[str, int] = {}  # each member's, in the enclosing instance
        self._next_task = 0

    def follow(self, event: Event, inner: ConnectionPool) -> None:
        context = event.context or {}
        self._attempts_to_come -= event.name in ("alloc", "realloc")
        if self._attempts_to_come:
            return
        if event.name in ("alloc", "realloc", "grow"):
            for node in ResourceSet.from_dict(context["R"]).nodes:
                self._ranks[member_name(self._next_task)] = node.rank
                self._next_task += 1
        elif event.name == "shrink-request" and "tasks" in context:
            members = list(map(member_name, idset.parse(context["tasks"])))
            inner.call(requests.RetireNodes(members=members, seconds=self._grace * _SHARE_OF_GRACE))

    def keep_fitted(self, inner: ConnectionPool) -> None:
        """Says how many nodes the inner queue could use, and gives back those that idle."""
        reported = None
        while True:
            appetite = inner.call(requests.Appetite(idle_seconds=_IDLE_SECONDS))
            idle = [self._ranks[name] for name in appetite["idle"] if name in self._ranks]
            idle = [] if appetite["more"] else idle
            wanted = min(appetite["nodes"] + appetite["more"] - len(idle), self.most_nodes)
            with contextlib.suppress(RefusedError):  # another resize is under way
                if wanted != reported:
                    self._job.report_metrics({WANTED_NODES: wanted})
                    reported = wanted
                size = self._allowed_from(wanted)
                if surplus := idle[: max(0, appetite["nodes"] - size)]:
                    self._job.shrink(ranks=idset.encode(surplus), wait=True)
            time.sleep(_LOOK_SECONDS)

    def _allowed_from(self, size: int) -> int:
        if size <= self._sizes.minimum:
            return self._sizes.minimum
        return self._sizes.next_after(size - 1, self.most_nodes) or self.most_nodes
