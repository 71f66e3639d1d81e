"""First come, first served: by priority, and nothing passes a request that does not fit yet."""

from bisect import insort
from collections.abc import Collection, Iterable

from headrace.formats.rset import NodeShare
from headrace.formats.shape import Shape
from headrace.sched.interface import Denial, Grant, Request, Scheduler
from headrace.sched.pool import Pool


class Fcfs(Scheduler):
    def __init__(self) -> None:
        self.pool = Pool()
        self._queue: list[tuple[tuple[int, int], Request]] = []
        self._fits: Shape | None = None  # the last shape found feasible on today's nodes

    def hello(self, nodes: Iterable[NodeShare], held: Iterable[Grant]) -> None:
        self.pool = Pool(nodes, held)

    def node_up(self, node: NodeShare) -> None:
        self.pool.node_up(node)
        self._fits = None

    def node_down(self, rank: int) -> None:
        self.pool.nodes[rank].up = False

    def node_gone(self, rank: int) -> None:
        del self.pool.nodes[rank]
        self._fits = None

    def feasible(self, shape: Shape) -> str | None:
        if shape == self._fits:
            return None
        reason = self.pool.why_never(shape)
        if reason is None:
            self._fits = shape
        return reason

    def alloc(self, request: Request) -> None:
        insort(self._queue, (request.order, request))

    def cancel(self, request_id: int) -> None:
        self._remove(request_id)

    def prioritize(self, request_id: int, priority: int) -> None:
        self.alloc(self._remove(request_id)._replace(priority=priority))

    def assume(self, grant: Grant) -> None:
        self.pool.take(grant)

    def free(self, grant_id: int, ranks: Collection[int]) -> None:
        self.pool.free(grant_id, ranks)

    def expiration(self, grant_id: int, expiration: float) -> None:
        """Nothing is planned ahead, so it does not matter when a grant ends."""

    def schedule(self, now: float) -> list[Grant | Denial]:
        answers: list[Grant | Denial] = []
        while self._queue:
            request = self._queue[0][1]
            if resources := self.pool.find(request.shape, now, request.duration):
                answers.append(grant := Grant(request.id, resources))
                self.pool.take(grant)
            elif reason := self.feasible(request.shape):
                answers.append(Denial(request.id, reason))
            else:
                break
            del self._queue[0]
        return answers

    def _remove(self, request_id: int) -> Request:
        index = next(i for i, (_, request) in enumerate(self._queue) if request.id == request_id)
        return self._queue.pop(index)[1]
