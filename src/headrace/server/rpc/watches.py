"""Clients that wait on many jobs at once. A step costs by its events, not by the jobs watched."""

from collections.abc import Callable, Hashable, Iterable

from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.errors import RefusedError
from headrace.formats import fastjson
from headrace.server.rpc.clients import Client
from headrace.store.rows import row_of


class Watch:
    """A job counts against the client's quota from `add` until its news is taken."""

    def __init__(self, client: Client, log: str, event: str, output: bool) -> None:
        self.log, self.event, self.output = log, event, output
        self._quota = client.quotas.watched_jobs
        self._guest = None if client.is_owner else client.userid
        self.waiting: set[int] = set()
        self.settled: list[tuple[bytes, bool]] = []  # each job's row, and whether it had the event
        self.printed: set[int] = set()

    def add(self, ids: Iterable[int]) -> None:
        new = set(ids) - self.waiting
        self._quota.take(self._guest, len(new))
        self.waiting |= new

    def settle(self, places: dict[int, int], reached: bool, jobs: dict[int, Job]) -> None:
        ids = self.waiting.intersection(places)
        self.waiting -= ids
        # Taken now, since the jobs may be purged before the client asks.
        for job_id in sorted(ids, key=places.__getitem__):
            self.settled.append((fastjson.dumps(row_of(jobs[job_id])), reached))

    def take_settled(self, most: int) -> list[tuple[bytes, bool]]:
        taken = self.settled[:most]
        del self.settled[:most]
        self._quota.give_back(self._guest, len(taken))
        return taken

    def close(self) -> None:
        self._quota.give_back(self._guest, len(self.waiting) + len(self.settled))


class Watches:
    def __init__(self, wake: Callable[[Hashable], None]) -> None:
        self._wake = wake
        self._by_client: dict[Client, Watch] = {}

    def of(self, client: Client, log: str, event: str, output: bool) -> Watch:
        if client.closed:  # nothing would ever give its quota back
            raise RefusedError("the connection is closed")
        if client not in self._by_client:
            self._by_client[client] = Watch(client, log, event, output)
            client.on_close.append(lambda: self._by_client.pop(client).close())
        return self._by_client[client]

    def notify(self, step: Step, printed: Iterable[int]) -> None:
        found: dict[tuple[str, str], dict[int, int]] = {}

        def jobs_with(log: str, name: str) -> dict[int, int]:
            """Each with the place of its event in the step. All watches share the search."""
            if (log, name) not in found:
                events = enumerate(step.events if log == "main" else step.exec_events)
                found[log, name] = {job.id: at for at, (job, e) in events if e.name == name}
            return found[log, name]

        for watch in self._by_client.values():
            if watch.output:
                watch.printed.update(watch.waiting.intersection(printed))
            if not watch.waiting.isdisjoint(step.jobs):
                watch.settle(jobs_with(watch.log, watch.event), True, step.jobs)
                watch.settle(jobs_with("main", "clean"), False, step.jobs)
            if watch.settled or watch.printed:
                self._wake(watch)
