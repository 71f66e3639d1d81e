"""Jobs that the manager has committed as next in line, for the agent to start by itself.

While any are in line the manager launches nothing else here, so the free cores are ours to give.
"""

import time
from collections import Counter, deque

from headrace.agent.link import Link
from headrace.agent.node import Node
from headrace.agent.program import Program
from headrace.core.orders import Launch, Returned, TookUp
from headrace.protocol.agent_messages import Run


class Line:
    def __init__(self, node: Node, link: Link) -> None:
        self._link = link
        self._cores = Counter(dict.fromkeys(range(len(node.cores)), 0))  # how many jobs have each
        self._gpus = Counter(dict.fromkeys(range(len(node.gpus)), 0))
        self._waiting: deque[tuple[Run, Program]] = deque()
        self._refill_at = 0

    @property
    def can_wait(self) -> bool:
        """Whether reports may gather for one commit, without the line running dry meanwhile."""
        return bool(self._waiting) and len(self._waiting) != self._refill_at

    def add(self, run: Run, program: Program) -> None:
        self._waiting.append((run, program))
        self._refill_at = (len(self._waiting) + 3) // 4

    def recall(self, token: str) -> None:
        self._waiting.clear()
        self._link.report(Returned(token))

    def occupy(self, launch: Launch) -> None:
        """Counted, since orders that are repeated may give a core away before it is given up."""
        self._cores.update(launch.cores)
        self._gpus.update(launch.gpus)

    def give_back(self, launch: Launch) -> None:
        self._cores.subtract(launch.cores)
        self._gpus.subtract(launch.gpus)

    def take_next(self) -> tuple[Run, Program] | None:
        """The first job, if it fits now. The caller must start it."""
        self._link.jobs_in_line = bool(self._waiting)
        if not self._waiting:
            return None
        launch = self._waiting[0][0].launch
        cores = tuple([core for core, jobs in self._cores.items() if not jobs][: len(launch.cores)])
        gpus = tuple([gpu for gpu, jobs in self._gpus.items() if not jobs][: len(launch.gpus)])
        if len(cores) < len(launch.cores) or len(gpus) < len(launch.gpus):
            return None
        # Spooled before the start, so that a dead agent's spool shows all that it started.
        report = TookUp(launch.job, launch.attempt, time.time(), cores, gpus)
        if not self._link.outbox.add_on_disk(report):
            return None
        self._link.send_soon(lazily=True)
        launch.cores, launch.gpus = cores, gpus
        return self._waiting.popleft()
