"""Clients that wait on many jobs at once. A step costs by its events, not by the jobs watched."""

from collections.abc import Callable, Hashable, Iterable

from headrace.core.ledger import Step
from headrace.errors import RefusedError
from headrace.formats import fastjson
from headrace.model.job.events import Clean
from headrace.model.job.fold import DeferredAttempt
from headrace.model.job.ordinary_run import OrdinaryRun
from headrace.server.rpc.clients import Client
from headrace.store.rows import row_of

RowsOf = Callable[[list[int]], dict[int, bytes]]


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

    def settle(self, places: dict[int, int], reached: bool, rows_of: RowsOf) -> None:
        ids = self.waiting.intersection(places)
        self.waiting -= ids
        # Taken now, since the jobs may be purged before the client asks.
        if ids:
            rows = rows_of(in_order := sorted(ids, key=places.__getitem__))
            self.settled += [(rows[job_id], reached) for job_id in in_order]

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

    def notify(self, step: Step, printed: Iterable[int], stored_rows: RowsOf) -> None:
        """Call once the step is committed."""
        found: dict[tuple[str, str], dict[int, int]] = {}

        def jobs_with(log: str, name: str) -> dict[int, int]:
            """Each with the place of its event in the step. All watches share the search."""
            if (log, name) not in found:
                found[log, name] = _places(step, log, name)
            return found[log, name]

        def rows_of(ids: list[int]) -> dict[int, bytes]:
            """To read a row is quicker than to fold an `OrdinaryRun`."""
            rows = stored_rows([i for i in ids if type(step.jobs[i].attempt) is DeferredAttempt])
            return {i: rows.get(i) or fastjson.dumps(row_of(step.jobs[i])) for i in ids}

        for watch in self._by_client.values():
            if watch.output:
                watch.printed.update(watch.waiting.intersection(printed))
            if not watch.waiting.isdisjoint(step.jobs):
                watch.settle(jobs_with(watch.log, watch.event), True, rows_of)
                watch.settle(jobs_with("main", "clean"), False, rows_of)
            if watch.settled or watch.printed:
                self._wake(watch)


def _places(step: Step, log: str, name: str) -> dict[int, int]:
    if (log, name) == ("main", "clean"):  # which most wait for, and which needs nothing expanded
        posted = enumerate(step.posted)
        return {job.id: at for at, (job, event) in posted if type(event) in (Clean, OrdinaryRun)}
    events = enumerate(step.events if log == "main" else step.exec_events)
    return {job.id: at for at, (job, event) in events if event.name == name}
