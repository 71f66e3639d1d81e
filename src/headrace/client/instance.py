"""The public `Instance`, and the two ways to get one."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self, Unpack

from headrace.client import listing
from headrace.client.address import Address, PathLike
from headrace.client.building import JobOptions
from headrace.client.connection import deadline_after
from headrace.client.dags import Dag, DagStatus, list_dags
from headrace.client.following import JournalEntry, journal_entry
from headrace.client.job import Job
from headrace.client.jobspec import Jobspec, parts_of
from headrace.client.pool import ConnectionPool
from headrace.client.submission import Submission, new_throttle, submit_all
from headrace.client.watching import watch_jobs
from headrace.errors import HeadraceError, UnreachableError
from headrace.formats.jobid import JobID
from headrace.formats.jobinfo import JobInfo, info_from_row
from headrace.formats.urgency import DEFAULT, parse_urgency

JobRef = Job | int | str


class Instance:
    """A running instance. Threads may share it, and it carries on through manager restarts."""

    def __init__(self, address: Address, *, owned: bool = False) -> None:
        """Private: get an instance from `connect` or `start`."""
        self._pool = ConnectionPool(address)
        self._owned = owned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the instance, and shuts it down if `start` made it."""
        self._pool.close()
        if self._owned:
            with contextlib.suppress(UnreachableError):  # somebody has already done so
                self.shutdown()

    @property
    def uri(self) -> str:
        """For `connect` or `HEADRACE_URI`."""
        return str(self.uptime()["uri"])

    def submit(
        self,
        job: Jobspec | Iterable[PathLike | bytes],
        *,
        urgency: int | str = DEFAULT,
        waitable: bool = False,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Submits a jobspec, or a command with options. Returns once the job is on disk."""
        if not isinstance(job, Jobspec):
            job = Jobspec.from_command(job, **options)
        elif options:
            raise TypeError("options go with a command; a Jobspec already has its own")
        return self._submit([job], urgency, waitable)[0]

    def submit_many(
        self,
        jobspecs: Iterable[Jobspec],
        *,
        urgency: int | str = DEFAULT,
        waitable: bool = False,
        throttle: int | None = None,
    ) -> list[Job]:
        """Submits in batches, far faster than one by one. `throttle` is how many run at once.

        If it raises a HeadraceError, its `submitted` has the ids of the jobs that were taken.
        """
        return self._submit(jobspecs, urgency, waitable, throttle)

    def job(self, job: JobRef) -> Job:
        """A handle on the job with this id, in any encoding."""
        return Job(self._pool, _id_of(job))

    def jobs(
        self,
        *,
        states: Iterable[str] | None = None,
        results: Iterable[str] | None = None,
        user: int | str | None = None,
        name: str | None = None,
        queues: Iterable[str] | None = None,
        since: float | None = None,
        limit: int | None = 1000,
    ) -> list[JobInfo]:
        """Pending jobs by priority, then running and inactive ones, the latest first.

        A job is listed if it is in one of `states` or has one of `results`. With neither, these
        are the caller's active jobs, and those that ended after `since`.
        """
        statuses = _names(states) + _names(results)
        pages = listing.list_pages(
            self._pool,
            limit or None,
            statuses=statuses or (["active"] if since is None else ["active", "inactive"]),
            userid=listing.userid_of(user),
            name=name,
            queues=_names(queues),
            since=since,
        )
        return [info for page in pages for info in page]

    def last(self, count: int | None = 1) -> list[Job]:
        """The caller's latest jobs, the newest first. None gives them all."""
        return [Job(self._pool, job_id) for job_id in listing.latest_ids(self._pool, count)]

    def as_completed(
        self, jobs: Iterable[JobRef], timeout: float | None = None
    ) -> Iterator[JobInfo]:
        """Yields each job as it becomes inactive. Raises TimeoutError."""
        ids, deadline = map(_id_of, jobs), deadline_after(timeout)
        for news in watch_jobs(self._pool.address, ids, deadline=deadline):
            yield from (info for info, _ in news.settled)

    def wait(self, jobs: Iterable[JobRef], timeout: float | None = None) -> list[JobInfo]:
        """Waits for all these jobs, and returns them in the order given."""
        ids = list(map(_id_of, jobs))
        ended = {info.id: info for info in self.as_completed(ids, timeout)}
        return [ended[job_id] for job_id in ids]

    def reap(self, job: JobRef | None = None, timeout: float | None = None) -> JobInfo | None:
        """Waits for a waitable job, or for any, and takes its result. None if there is none."""
        job_id = None if job is None else _id_of(job)
        row = self._pool.call("Reap", deadline=deadline_after(timeout), id=job_id)["row"]
        return info_from_row(row) if row else None

    def cancel_all(
        self,
        *,
        states: Iterable[str] = ("active",),
        user: int | str | None = None,
        note: str = "",
        dry_run: bool = False,
    ) -> int:
        """Cancels the caller's jobs in these states, and returns how many there were."""
        request = {"userid": listing.userid_of(user), "statuses": _names(states), "note": note}
        return int(self._pool.call_once("CancelAll", dry_run=dry_run, **request)["count"])

    def drain(self, timeout: float | None = None) -> None:
        """Waits until no job is active. Raises TimeoutError."""
        self._pool.call("Drain", deadline=deadline_after(timeout))

    def journal(
        self, after: int = 0, *, follow: bool = False, timeout: float | None = None
    ) -> Iterator[JournalEntry]:
        """Every job's events in commit order, from the one after the cursor `after`."""
        deadline, end = deadline_after(timeout), None
        while follow or end is None or after < end:
            reply = self._pool.call("Journal", deadline=deadline, after=after, wait=follow)
            end = reply["last"] if end is None else end
            for entry in map(journal_entry, reply["entries"]):
                after = entry.seq
                yield entry

    def rerun(self, *jobs: JobRef) -> dict[JobID, Job]:
        """Submits ended jobs anew, with those that they took down. Maps old ids to reruns."""
        return self._rerun(ids=list(map(_id_of, jobs)), dag=None, canceled=False)

    def rerun_failed(self, *, dag: str | None = None, canceled: bool = False) -> dict[JobID, Job]:
        """The same for all the caller's jobs, or a DAG's, that failed and have not been rerun."""
        return self._rerun(ids=None, dag=dag, canceled=canceled)

    def dag(self, name: str) -> Dag:
        """The caller's latest DAG of that name."""
        return Dag(self._pool, self._pool.call("FindDag", name=name)["dag"])

    def dags(self, limit: int | None = 1000) -> list[DagStatus]:
        """The caller's DAGs, the newest first, without their root causes."""
        return list_dags(self._pool, limit)

    def clear_symbol(self, symbol: str, *, scope: Literal["user", "global"] = "user") -> None:
        """Forgets what became of its producers, so that a past failure fails no later consumer."""
        self._pool.call_once("ClearSymbol", symbol=symbol, is_global=scope == "global")

    def uptime(self) -> dict[str, Any]:
        """What `headrace uptime --json` prints."""
        reply = self._pool.call("Describe")
        del reply["payload"]
        return reply

    def shutdown(self) -> None:
        """Cancels running jobs and stops the instance. Pending jobs wait for its next start."""
        from headrace.client.lifetime import stop_instance

        self._pool.close()
        self._owned = False
        stop_instance(self._pool.address)

    def _rerun(self, **request: Any) -> dict[JobID, Job]:
        reruns = self._pool.call_once("Rerun", dry_run=False, **request)["reruns"]
        return {JobID(original): self.job(new) for original, new in reruns}

    def _submit(
        self,
        jobspecs: Iterable[Jobspec],
        urgency: int | str,
        waitable: bool,
        throttle: int | None = None,
    ) -> list[Job]:
        level, flags = parse_urgency(urgency), ("waitable",) if waitable else ()
        submissions = (Submission(parts_of(jobspec), level, flags) for jobspec in jobspecs)
        ids: list[JobID] = []
        notes: list[str] = []
        try:
            with self._pool.borrow() as connection:
                for batch in submit_all(
                    connection, submissions, notes.append, new_throttle(throttle)
                ):
                    ids += batch
        except HeadraceError as error:
            error.submitted = ids
            raise
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return [Job(self._pool, job_id) for job_id in ids]


def connect(uri: str | None = None, *, state: PathLike | None = None) -> Instance:
    """The instance at `uri`, or of the state directory `state`, or the one that commands use.

    The manager of a state directory is started if none is running.
    """
    instance = Instance(Address(uri, state))
    with instance._pool.borrow() as connection:
        connection.open()
    return instance


def start(
    state: PathLike | None = None,
    *,
    config: PathLike | None = None,
    test_size: int | None = None,
    test_cores: int | None = None,
    test_gpus: int | None = None,
) -> Instance:
    """A new instance, shut down by `close`. Without `state`, nothing of it is kept."""
    from headrace.client.lifetime import start_instance

    address = start_instance(state, config, test_size, test_cores, test_gpus, detach=False)
    return Instance(address, owned=True)


def pool_of(instance: Instance) -> ConnectionPool:
    return instance._pool


def _id_of(job: JobRef) -> JobID:
    return job.id if isinstance(job, Job) else JobID(job)


def _names(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
