"""Clients that wait on many jobs at once. A step costs by its events, not by the jobs watched."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.model.job.typed_event import TypedEvent
from headrace.server.rpc.clients import Client


class Watch:
    def __init__(self, log: str, event: str, output: bool) -> None:
        self.log, self.event, self.output = log, event, output
        self.waiting: set[int] = set()
        self.settled: list[tuple[bytes, bool]] = []  # each job's row, and whether it had the event
        self.printed: set[int] = set()


class Watches:
    def __init__(self, wake: Callable[[Hashable], None]) -> None:
        self._wake = wake
        self._by_client: dict[Client, Watch] = {}

    def of(self, client: Client, log: str, event: str, output: bool) -> Watch:
        if client not in self._by_client:
            self._by_client[client] = Watch(log, event, output)
            client.on_close.append(lambda: self._forget(client))
        return self._by_client[client]

    def notify(self, step: Step, printed: Iterable[int], rows: dict[int, bytes]) -> None:
        for watch in self._by_client.values():
            if watch.output:
                watch.printed.update(watch.waiting.intersection(printed))
            if not watch.waiting.isdisjoint(step.jobs):
                events = step.events if watch.log == "main" else step.exec_events
                settled = dict.fromkeys(_had(watch, events, watch.event), True)
                settled |= dict.fromkeys(_had(watch, step.events, "clean"), False)
                # Taken now, since the jobs may be purged before the client asks.
                watch.settled += [(rows[job_id], reached) for job_id, reached in settled.items()]
            if watch.settled or watch.printed:
                self._wake(watch)

    def _forget(self, client: Client) -> None:
        del self._by_client[client]


def _had(watch: Watch, events: Iterable[tuple[Job, TypedEvent]], name: str) -> Iterator[int]:
    for job, event in events:
        if event.name == name and job.id in watch.waiting:
            watch.waiting.remove(job.id)
            yield job.id
