"""A job's whole run as one event, for a job whose start and success are heard of together.

It stands for the thirteen events that the life cycle would have posted, and whatever reads it
gets those. It is stored, so what it expands to must never change.
"""

from functools import cached_property

from headrace.model.job import events, exec_events
from headrace.model.job.exec_events import ExecEvent
from headrace.model.resources.rset import NodeShare, ResourceSet, describe

MAIN_EVENTS, EXEC_EVENTS = 6, 7


class OrdinaryRun(events.MainEvent):
    """A first attempt on one node, whose tasks exited with 0. Its timestamp is that of the end."""

    like: ResourceSet  # its R, but for the times. Those that follow one another share it.
    began: float
    expiration: float
    max_rss: int
    cpu_time: float
    peak_mem: int = 0

    @cached_property
    def main_events(self) -> list[events.MainEvent]:
        resources = self.like._replace(starttime=self.began, expiration=self.expiration)
        alloc = events.Alloc(1, annotations_of(resources.nodes), resources)
        release = events.Release(ranks="all", final=True)
        run = [alloc, events.Start(), events.Finish(0), release, events.Free(), events.Clean()]
        for index, event in enumerate(run):
            event.timestamp = self.began if index < 2 else self.timestamp
        return run

    @cached_property
    def exec_events(self) -> list[ExecEvent]:
        rank, used = self.like.nodes[0].rank, (self.max_rss, self.cpu_time, self.peak_mem)
        return exec_events_of(self.timestamp, self.began, rank, *used)


def exec_events_of(
    ended: float, began: float, rank: int, max_rss: int, cpu_time: float, peak_mem: int = 0
) -> list[ExecEvent]:
    run = [
        exec_events.Init(),
        exec_events.Starting(),
        exec_events.TasksStarted(rank),
        exec_events.AllStarted(),
        exec_events.TasksDone(
            rank, status=0, max_rss=max_rss, cpu_time=cpu_time, peak_mem=peak_mem
        ),
        exec_events.Complete(0),
        exec_events.Done(),
    ]
    for index, event in enumerate(run):
        event.timestamp = began if index < 4 else ended
    return run


def annotations_of(nodes: tuple[NodeShare, ...]) -> dict[str, dict[str, str]]:
    return {"sched": {"resource_summary": describe(nodes).summary}}
