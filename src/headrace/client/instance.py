"""The public `Instance`, and the two ways to get one."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from headrace.client import listing
from headrace.client.cluster import (
    NodeInfo,
    ProviderInfo,
    QueueInfo,
    Targets,
    nodes_from,
    providers_from,
    targets_text,
)
from headrace.client.dags import Dag, DagStatus, list_dags
from headrace.client.failures import FailureCause, find_causes
from headrace.client.follow.journal import Journal
from headrace.client.follow.watching import watch_jobs
from headrace.client.history import Stats, Usage, stats_from, usage_from
from headrace.client.job import Job
from headrace.client.jobspec.jobspec import Jobspec, parts_of
from headrace.client.jobspec.options import JobOptions
from headrace.client.jobspec.paths import PathCheck
from headrace.client.jobspec.process import working_directory
from headrace.client.link.address import Address, PathLike
from headrace.client.link.connection import deadline_after
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import JobFilter
from headrace.client.numbers import PREFIX, id_of, ids_of
from headrace.client.reruns import Rerun, Resources, Selection
from headrace.client.shares import ShareInfo, shares_from
from headrace.client.submission import (
    Submission,
    new_failure_limit,
    new_throttle,
    submit_all,
    surrounding_job,
)
from headrace.errors import FormatError, HeadraceError, UnreachableError
from headrace.formats.jobid import JobID
from headrace.formats.tree import get_path
from headrace.model.job.details import JobDetails
from headrace.model.job.info import ROW_FIELDS, JobInfo, chosen_fields, info_from_row
from headrace.model.job.urgency import DEFAULT, parse_urgency
from headrace.model.jobspec.dependencies import checked_name, refuse_scope_key, symbol_name
from headrace.model.jobspec.updates import resolve_updates
from headrace.protocol import requests

if TYPE_CHECKING:
    from headrace.client.efficiency import Efficiency

JobRef = Job | int | str

_DERIVED = (*JobDetails._fields, "metrics")  # what `select` offers besides the fields of a row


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
        max_fails: int | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Submits a jobspec, or a command with options. Returns once the job is on disk.

        Once `max_fails` jobs of its DAG have failed, the others there are canceled.
        """
        if not isinstance(job, Jobspec):
            job = Jobspec.from_command(job, **options)
        elif options:
            raise TypeError("options go with a command; a Jobspec already has its own")
        if max_fails is not None and not get_path(parts_of(job).template, "attributes.system.dag"):
            raise TypeError("max_fails is for many jobs; give it with `dag`, or to `submit_many`")
        return self._submit([job], urgency, waitable, max_fails=max_fails)[0]

    def submit_many(
        self,
        jobspecs: Iterable[Jobspec],
        *,
        urgency: int | str = DEFAULT,
        waitable: bool = False,
        throttle: int | None = None,
        max_fails: int | None = None,
    ) -> list[Job]:
        """Submits in batches, far faster than one by one. `throttle` is how many run at once.

        Once `max_fails` of them, or of their DAG's jobs, have failed, the rest are canceled.
        If it raises a HeadraceError, its `submitted` has the ids of the jobs that were taken.
        """
        return self._submit(jobspecs, urgency, waitable, throttle, max_fails)

    def submit_file(
        self, path: PathLike, *, urgency: int | str = DEFAULT, waitable: bool = False
    ) -> list[Job]:
        """Submits a jobspec file, whole or not at all: in version 2, a job for each task."""
        from headrace.client.jobspec.files import read_jobs  # YAML is slow to import

        jobspecs, dag = read_jobs(path)
        jobs = self._submit(jobspecs, urgency, waitable)
        if dag:
            self.dag(dag).close()
        return jobs

    def job(self, job: JobRef) -> Job:
        """A handle on the job with this id, in any encoding or as `slurm:NUMBER`."""
        if isinstance(job, str) and job.startswith(PREFIX):
            job = id_of(self._pool, job)
        return Job(self._pool, _id_of(job))

    def jobs(
        self,
        *,
        limit: int | None = listing.DEFAULT_LIMIT,
        details: bool = False,
        **wanted: Unpack[JobFilter],
    ) -> list[JobInfo]:
        """Pending jobs by priority, then running and inactive ones, the latest first.

        By default these are the caller's active jobs. A `limit` of None or 0 lists them all.
        With `details` they have their `command`, `cc`, `output`, `mem`, `ngpus` and `params`.
        """
        cuts: list[bool] = []
        pages = listing.list_pages(self._pool, limit or None, wanted, lambda: cuts.append(True))
        jobs = list(self._flattened(pages, details))
        if cuts:
            listing.warn_if_cut_unasked(limit, "jobs")
        return jobs

    def iter_jobs(
        self, *, limit: int | None = None, details: bool = False, **wanted: Unpack[JobFilter]
    ) -> Iterator[JobInfo]:
        """The same, fetched a page at a time as they are read."""
        return self._flattened(listing.list_pages(self._pool, limit or None, wanted), details)

    def select(
        self, attributes: Iterable[str], *, limit: int | None = None, **wanted: Unpack[JobFilter]
    ) -> Iterator[dict[str, Any]]:
        """The same, with just the id and these fields of `JobInfo`, where a job has them."""
        names = ["id", *listing.names_in(attributes)]
        if unknown := set(names) - {*ROW_FIELDS, *_DERIVED, "all"}:
            known = ", ".join((*ROW_FIELDS, *_DERIVED))
            raise FormatError(f"there is no attribute {min(unknown)!r}; known: {known}")
        chosen = [*ROW_FIELDS, *filter(_DERIVED.count, names)] if "all" in names else names
        if not set(chosen).isdisjoint(_DERIVED):
            jobs = self.iter_jobs(limit=limit, details=True, **wanted)
            pairs = (((name, getattr(job, name)) for name in chosen) for job in jobs)
            return ({name: value for name, value in each if value is not None} for each in pairs)
        pages = listing.list_rows(self._pool, limit or None, wanted)
        return (chosen_fields(row, chosen) for page in pages for row in page)

    def failures(self, *, dag: str | None = None, since: float | None = None) -> list[FailureCause]:
        """Why the caller's jobs, or a DAG's, failed: the most common cause first.

        Jobs that have been rerun are left out, as are those that ended before `since`.
        """
        return find_causes(self._pool, dag, since)

    def stats(self) -> Stats:
        return stats_from(self._pool.call(requests.Stats()))

    def usage(
        self, by: Literal["user", "name", "queue", "dag"] = "user", *, since: float | None = None
    ) -> list[Usage]:
        """Totals for all users' jobs, running and purged ones too, the largest first."""
        return usage_from(self._pool.call(requests.Usage(by=by, since=since or 0)))

    def efficiency(self, **wanted: Unpack[JobFilter]) -> list["Efficiency"]:
        """By name, what the caller's ended jobs asked for, used, and should ask for."""
        from headrace.client.efficiency import efficiency

        return efficiency(self._pool, wanted)

    def shares(self) -> list[ShareInfo]:
        """Each bank, and then its users and the banks below it. Empty if fair share is off."""
        return shares_from(self._pool.call(requests.DescribeShares()))

    def purge(
        self, *jobs: JobRef, age_limit: float | None = None, num_limit: int | None = None
    ) -> int:
        """Removes these inactive jobs, or all that are older or beyond the latest so many."""
        if bool(jobs) == (age_limit is not None or num_limit is not None):
            raise TypeError("give either jobs, or age_limit and/or num_limit")
        ids = list(self._ids_of(jobs)) or None
        request = requests.Purge(ids=ids, age_limit=age_limit, num_limit=num_limit, dry_run=False)
        return self._pool.call_once(request)["count"]

    def last(self, count: int | None = 1) -> list[Job]:
        """The caller's latest jobs, the newest first. None gives them all."""
        return [Job(self._pool, job_id) for job_id in listing.latest_ids(self._pool, count)]

    def as_completed(
        self, jobs: Iterable[JobRef], timeout: float | None = None, *, details: bool = False
    ) -> Iterator[JobInfo]:
        """Yields each job as it becomes inactive. Raises TimeoutError."""
        ids, deadline = self._ids_of(jobs), deadline_after(timeout)
        for news in watch_jobs(self._pool.address, ids, deadline=deadline):
            yield from self._flattened([[info for info, _ in news.settled]], details)

    def wait(
        self, jobs: Iterable[JobRef], timeout: float | None = None, *, details: bool = False
    ) -> list[JobInfo]:
        """Waits for all these jobs, and returns them in the order given."""
        ids = list(self._ids_of(jobs))
        ended = {info.id: info for info in self.as_completed(ids, timeout, details=details)}
        return [ended[job_id] for job_id in ids]

    def reap(self, job: JobRef | None = None, timeout: float | None = None) -> JobInfo | None:
        """Waits for a waitable job, or for any, and takes its result. None if there is none."""
        job_id = None if job is None else self.job(job).id
        row = self._pool.call(requests.Reap(id=job_id), deadline=deadline_after(timeout))["row"]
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
        userid, statuses = listing.userid_of(user), listing.names_in(states)
        request = requests.CancelAll(userid=userid, statuses=statuses, note=note, dry_run=dry_run)
        return self._pool.call_once(request)["count"]

    def set_urgencies(
        self,
        urgency: int | str,
        *,
        user: int | str | None = None,
        dag: str | None = None,
        name: str | None = None,
    ) -> int:
        """Sets the urgency of the caller's pending jobs that match, and returns their number."""
        level, userid = parse_urgency(urgency), listing.userid_of(user)
        request = requests.SetUrgencies(urgency=level, userid=userid, dag=dag, name=name)
        return self._pool.call(request)["count"]

    def update(
        self,
        changes: Mapping[str, Any],
        jobs: Iterable[JobRef] | None = None,
        *,
        user: int | str | None = None,
        dag: str | None = None,
        name: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Changes these jobs, or the caller's pending ones that match, and returns their number.

        `changes` has the keywords of `Job.update`. If any job refuses them, none is changed.
        """
        if jobs is not None and (user, dag, name) != (None, None, None):
            raise TypeError("give either jobs, or user, dag and/or name")
        request = requests.UpdateJobs(
            updates=resolve_updates(changes, None),
            ids=None if jobs is None else list(self._ids_of(jobs)),
            userid=listing.userid_of(user),
            dag=dag,
            name=name,
            dry_run=dry_run,
        )
        return self._pool.call_once(request)["count"]

    def drain(self, timeout: float | None = None) -> None:
        """Waits until no job is active. Raises TimeoutError."""
        self._pool.call(requests.Drain(), deadline=deadline_after(timeout))

    @contextlib.contextmanager
    def nested(self, job: JobRef) -> Iterator["Instance"]:
        """The instance of a batch or alloc job, once it runs. After the job it can only be read."""
        from headrace.client.nesting.reaching import find_nest, reach

        with (
            reach(find_nest(self._pool, self.job(job).id, wait=True)) as address,
            Instance(address) as inner,
        ):
            yield inner

    def nodes(self) -> list[NodeInfo]:
        return nodes_from(self._pool.call(requests.DescribeResources()))

    def providers(self) -> list[ProviderInfo]:
        return providers_from(self._pool.call(requests.DescribeProviders()))

    def drain_nodes(self, targets: Targets, reason: str = "") -> None:
        """Keeps new jobs off hosts or ranks (a hostlist, idset or list) until `undrain_nodes`."""
        self._pool.call(
            requests.DrainNodes(targets=targets_text(targets), reason=reason, mode="reason")
        )

    def undrain_nodes(self, targets: Targets) -> None:
        self._pool.call(requests.UndrainNodes(targets=targets_text(targets), reason="", force=True))

    def queues(self, *names: str) -> list[QueueInfo]:
        """These queues, or all."""
        reply = self._pool.call(requests.DescribeQueues(names=names or None))
        return [QueueInfo(**queue) for queue in reply["queues"]]

    def set_queues(
        self,
        *names: str,
        enabled: bool | None = None,
        started: bool | None = None,
        reason: str = "",
    ) -> None:
        """Sets whether these queues, or all, take new jobs and whether they start them."""
        self._pool.call(
            requests.SetQueues(names=names or None, enabled=enabled, started=started, reason=reason)
        )

    def load_policy(self, name: str) -> None:
        """Swaps the scheduling policy. Running jobs go on."""
        self._pool.call(requests.LoadPolicy(name=name))

    def journal(
        self, after: int | None = None, *, follow: bool = False, timeout: float | None = None
    ) -> Journal:
        """Every job's events in commit order: all that are left, or those after a cursor.

        It is an iterator for both `for` and `async for`.
        Raises RefusedError rather than pass over events after the cursor that have been purged.
        """
        return Journal(self._pool, after, follow, timeout)

    def rerun(
        self, *jobs: JobRef, downstream: bool = False, **resources: Unpack[Resources]
    ) -> dict[JobID, Job]:
        """Submits ended jobs anew, with those that they took down. Maps old ids to reruns.

        `downstream` adds all that depends on them. Only the given jobs get the other `resources`.
        """
        return self._rerun(Selection(list(self._ids_of(jobs)), downstream=downstream), resources)

    def rerun_failed(
        self,
        *,
        dag: str | None = None,
        canceled: bool = False,
        downstream: bool = False,
        **resources: Unpack[Resources],
    ) -> dict[JobID, Job]:
        """The same for all the caller's jobs, or a DAG's, that failed and have not been rerun."""
        selection = Selection(failed=True, canceled=canceled, dag=dag, downstream=downstream)
        return self._rerun(selection, resources)

    def rerun_stale(
        self, dag: str, *, failed: bool = False, **resources: Unpack[Resources]
    ) -> dict[JobID, Job]:
        """The same for a DAG's jobs whose input files have changed or whose outputs are gone.

        All that depends on them is rerun too, and with `failed` the DAG's failed jobs.
        """
        return self._rerun(Selection(failed=failed, stale=True, dag=dag), resources)

    def preview_rerun(
        self,
        *jobs: JobRef,
        failed: bool = False,
        canceled: bool = False,
        stale: bool = False,
        dag: str | None = None,
        downstream: bool = False,
    ) -> dict[JobID, str]:
        """The jobs that one of those three would rerun, in its order, each with the reason."""
        if stale and dag is None:
            raise TypeError("`stale` judges the jobs of one DAG; give `dag`")
        selection = Selection(list(self._ids_of(jobs)), failed, canceled, stale, dag, downstream)
        rerun = Rerun(self._pool, selection, {})
        for note in rerun.warnings:
            warnings.warn(note, stacklevel=2)
        return {job.id: reason for job, reason in rerun.preview()}

    def dag(self, name: str) -> Dag:
        """The caller's latest DAG of that name, or an earlier one as `NAME#N`.

        Within a job, the name of the job's own DAG means that one.
        """
        found = self._pool.call(requests.FindDag(name=name, asker=surrounding_job()))
        return Dag(self._pool, found["dag"], found["is_own"])

    def dags(self, limit: int | None = listing.DEFAULT_LIMIT) -> list[DagStatus]:
        """The caller's DAGs, the newest first, without their root causes."""
        dags = list_dags(self._pool, limit and limit + 1)
        if limit and len(dags) > limit:
            listing.warn_if_cut_unasked(limit, "DAGs")
        return dags[:limit]

    def clear_symbol(self, symbol: str, *, scope: Literal["user", "global"] = "user") -> None:
        """Forgets what became of its producers, so that a past failure fails no later consumer."""
        self._pool.call_once(
            requests.ClearSymbol(
                symbol=symbol_name(symbol, working_directory()), is_global=scope == "global"
            )
        )

    def send_message(self, name: str, *, scope: Literal["user", "global"] = "user") -> None:
        """Meets every dependency `message:NAME`, now and until `clear_symbol` forgets it."""
        refuse_scope_key(name, "give the name alone, with --scope=global or `headrace --parent`")
        name = symbol_name(checked_name(name, "the message's"), working_directory())
        self._pool.call(requests.SendMessage(name=name, is_global=scope == "global"))

    def uptime(self) -> dict[str, Any]:
        """What `headrace uptime --json` prints."""
        return dict(self._pool.call(requests.Describe()))

    def backup(self, destination: PathLike) -> None:
        """Copies the state as of now to a new directory. To restore it, start on that."""
        from headrace.client.backup import back_up

        for note in back_up(self._pool, destination):
            warnings.warn(note, stacklevel=2)

    def shutdown(self) -> None:
        """Cancels running jobs and stops the instance. Pending jobs wait for its next start."""
        from headrace.client.lifetime import stop_instance

        self._pool.close()
        self._owned = False
        stop_instance(self._pool.address)

    def _flattened(self, pages: Iterable[list[JobInfo]], details: bool) -> Iterator[JobInfo]:
        if details:
            pages = (listing.with_details(self._pool, page) for page in pages)
        return chain.from_iterable(pages)

    def _ids_of(self, jobs: Iterable[JobRef]) -> Iterator[JobID]:
        for job in jobs:
            is_number = isinstance(job, str) and job.startswith(PREFIX)
            yield from ids_of(self._pool, str(job)) if is_number else [_id_of(job)]

    def _rerun(self, selection: Selection, resources: Resources) -> dict[JobID, Job]:
        rerun = Rerun(self._pool, selection, resources)
        for note in rerun.warnings:
            warnings.warn(note, stacklevel=3)
        return {original: self.job(new) for original, new in rerun.submit().items()}

    def _submit(
        self,
        jobspecs: Iterable[Jobspec],
        urgency: int | str,
        waitable: bool,
        throttle: int | None = None,
        max_fails: int | None = None,
    ) -> list[Job]:
        level, flags = parse_urgency(urgency), ("waitable",) if waitable else ()
        groups = new_throttle(throttle), new_failure_limit(max_fails)
        ids: list[JobID] = []
        notes: list[str] = []
        check = PathCheck(notes.append)

        def submissions() -> Iterator[Submission]:
            for parts in map(parts_of, jobspecs):
                check.see(parts)
                yield Submission(parts, level, flags)

        try:
            with self._pool.borrow() as connection:
                for batch in submit_all(connection, submissions(), notes.append, *groups):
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
    test_sockets: int | None = None,
    provider: Literal["local", "slurm", "pbs", "ray"] | None = None,
) -> Instance:
    """A new instance, shut down by `close`. Without `state`, nothing of it is kept."""
    from headrace.client.lifetime import NodeChoice, start_instance

    nodes = NodeChoice(test_size, test_cores, test_gpus, test_sockets, provider)
    return Instance(start_instance(state, config, nodes, detach=False), owned=True)


def pool_of(instance: Instance) -> ConnectionPool:
    return instance._pool


def _id_of(job: JobRef) -> JobID:
    return job.id if isinstance(job, Job) else JobID(job)
