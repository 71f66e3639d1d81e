"""What `rerun` and the API's methods of that name share: the choice of jobs, and the reasons."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from headrace.client.jobspec import values
from headrace.client.jobspec.options import OPTIONS
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import jobs_by_id
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.fates import COMPLETED, KNOCK_ON, SKIPPED
from headrace.model.job.info import JobInfo
from headrace.model.job.outcome import describe_end
from headrace.model.jobspec.updates import DURATION_PATH, MEM_PATH, resolve_updates
from headrace.protocol import requests

if TYPE_CHECKING:
    from headrace.protocol import replies

_AUTO_PATHS = {"mem": MEM_PATH, "time_limit": DURATION_PATH}


class Resources(TypedDict, total=False):
    """What a rerun may ask for anew, with the values of `JobOptions`. None keeps the old."""

    mem: str | int | None
    time_limit: float | str | None
    cores_per_task: int | str | None
    gpus_per_task: float | str | None


class Selection(NamedTuple):
    ids: Sequence[JobID] = ()
    failed: bool = False
    canceled: bool = False  # with `failed`
    stale: bool = False  # of `dag`
    dag: str | None = None
    downstream: bool = False


class Rerun:
    def __init__(self, pool: ConnectionPool, selection: Selection, resources: Resources) -> None:
        self.warnings: list[str] = []
        self._pool = pool
        self._selection = selection
        self._updates = _updates_of(resources)
        self._stale: dict[JobID, str] = {}
        if selection.stale and selection.dag is not None:
            from headrace.client.staleness import stale_jobs

            dag = pool.call(requests.FindDag(name=selection.dag))["dag"]
            self._stale = stale_jobs(pool, dag, self.warnings.append)

    def submit(self) -> dict[JobID, JobID]:
        """The new ids, by the old."""
        return {JobID(old): JobID(new) for old, new in self._ask(dry_run=False)["reruns"]}

    def preview(self) -> Iterator[tuple[JobInfo, str]]:
        """The jobs that `submit` would rerun, in its order, each with the reason."""
        reply = self._ask(dry_run=True)
        ids, links = [job_id for job_id, _ in reply["reruns"]], dict(reply["links"])
        chosen = set(ids)
        for job in filter(None, jobs_by_id(self._pool, ids)):
            link = f"it {links[job.id]}" if job.id in links else None
            yield job, self._stale.get(job.id) or link or self._reason(job, chosen)

    def _reason(self, job: JobInfo, chosen: set[int]) -> str:
        if job.fate in (KNOCK_ON, SKIPPED) and job.root_cause:
            outside = "" if job.root_cause in chosen else ", which is not among these"
            return f"it never ran because of {job.root_cause}{outside}"
        if job.fate != COMPLETED:
            return f"it {describe_end(job.exception, job.waitstatus)}"
        if self._selection.failed:
            return "a job within it failed to make a symbol"
        return "it was asked for"

    def _ask(self, dry_run: bool) -> "replies.Reruns":
        selection = self._selection
        request = requests.Rerun(
            ids=[*selection.ids, *self._stale],
            failed_too=selection.failed,
            dag=selection.dag,
            canceled=selection.canceled,
            downstream=selection.downstream or selection.stale,
            updates=self._updates,
            dry_run=dry_run,
        )
        return self._pool.call_once(request)


def _updates_of(resources: Resources) -> Tree:
    if unknown := resources.keys() - Resources.__annotations__:
        known = ", ".join(Resources.__annotations__)
        raise TypeError(f"a rerun cannot change {min(unknown)!r}; it can change {known}")
    changes: Tree = {key: value for key, value in resources.items() if value is not None}
    auto = {path: "auto" for key, path in _AUTO_PATHS.items() if changes.get(key) == "auto"}
    changes = {key: value for key, value in changes.items() if _AUTO_PATHS.get(key) not in auto}
    if "time_limit" in changes:
        changes["duration"] = values.time_limit(changes.pop("time_limit"), OPTIONS["time_limit"])
    return resolve_updates(changes, None) | auto
