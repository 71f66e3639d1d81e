"""Passes the keys of an MPI job's tasks between its nodes, at each barrier.

Nothing is stored. On every new connection an agent repeats its last two barriers, so a restart or
a lost answer costs nothing.
"""

from collections.abc import Callable

from headrace.core.face.core import CoreFace
from headrace.protocol.agent_messages import AtBarrier, PastBarrier

Arrivals = dict[int, dict[str, str]]  # each node's keys, by rank


class Exchange:
    def __init__(self, send: Callable[[int, PastBarrier], None]) -> None:
        self._send = send
        self._barriers: dict[int, tuple[int, dict[int, Arrivals]]] = {}  # by job: attempt, numbers

    def arrived(self, core: CoreFace, rank: int, message: AtBarrier) -> None:
        job = core.jobs.get(message.job)
        if not (job and job.running and job.current.number == message.attempt):
            return
        if self._barriers.get(job.id, (0,))[0] != message.attempt:
            self._barriers[job.id] = message.attempt, {}
        barriers = self._barriers[job.id][1]
        barriers.pop(message.number - 2, None)
        arrivals = barriers.setdefault(message.number, {})
        repeated, arrivals[rank] = rank in arrivals, message.keys
        if len(arrivals) == message.nodes:
            keys = {key: value for each in arrivals.values() for key, value in each.items()}
            for waiting in [rank] if repeated else arrivals:
                self._send(waiting, PastBarrier(job.id, message.attempt, message.number, keys))

    def tidy(self, core: CoreFace) -> None:
        """Drops the barriers of ended attempts, and fails those that can never pass theirs."""
        for job_id, (attempt, _) in list(self._barriers.items()):
            job = core.jobs.get(job_id)
            if not (job and job.running and job.current.number == attempt):
                del self._barriers[job_id]
            elif absent := [key for key, s in job.current.shards.items() if s.without_mpi]:
                # A node whose tasks never spoke PMI cannot know that the others wait for them.
                host = job.current.shards[min(absent)].share.host
                core.controls.fail_attempt(job, "mpi", f"its tasks on {host} ended before MPI_Init")
