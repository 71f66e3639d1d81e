"""Which jobs of a DAG are out of date, by the files that they declared.

Agents stamp a job's inputs as it starts and its outputs as it ends. This compares those stamps with
the files as they are now. It runs in the client, which has its user's rights and may block.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from headrace.client.dags import current_members
from headrace.client.link.pool import ConnectionPool
from headrace.formats.jobid import JobID
from headrace.model.job.fates import COMPLETED, FAILED
from headrace.model.job.info import JobInfo
from headrace.model.jobspec.dependencies import read_plan
from headrace.protocol import requests
from headrace.system.file_stamps import modified_at, stamp_of

_PAGE_JOBS = 1000
_GONE = ""


class _Job(NamedTuple):
    place: int  # in the order of submission
    info: JobInfo
    needs: list[str]
    makes: list[str]
    found: dict[str, str]  # stamps by path; a job of an earlier version has none
    left: dict[str, str]


def stale_jobs(pool: ConnectionPool, dag: int, warn: Callable[[str], None]) -> dict[JobID, str]:
    """Each with the reason. What merely follows them is left out."""
    jobs = list(_jobs_with_files(pool, dag))
    if not jobs:
        warn("no job of the DAG declares a file, as with --needs=file:PATH or --makes=file:PATH")
    files = _Files(jobs, warn)
    reasons = {job.info.id: list(files.faults_of(job)) for job in jobs}
    return {job_id: _summary(faults) for job_id, faults in reasons.items() if faults}


def _jobs_with_files(pool: ConnectionPool, dag: int) -> Iterator[_Job]:
    declared = []
    for info, dependencies in current_members(pool, dag):
        plan = read_plan([each for each in dependencies if "file" in str(each)], info.cwd)
        if plan.needed_files or plan.made_files:
            declared.append((info, plan.needed_files, plan.made_files))
    for start in range(0, len(declared), _PAGE_JOBS):
        page = declared[start : start + _PAGE_JOBS]
        stamps = pool.call(requests.GetFileStamps(ids=[info.id for info, _, _ in page]))["stamps"]
        for place, (job, seen) in enumerate(zip(page, stamps, strict=True), start):
            yield _Job(place, *job, seen.get("needed", {}), seen.get("made", {}))


class _Files:
    def __init__(self, jobs: list[_Job], warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._stamp = cache(self._look_at)
        self._first_writer: dict[str, _Job] = {}
        self._last_writer: dict[str, _Job] = {}  # of those that have run
        self._active_writers: dict[str, list[_Job]] = defaultdict(list)
        for job in jobs:
            for path in job.makes:
                self._first_writer.setdefault(path, job)
                if job.info.result is None:
                    self._active_writers[path].append(job)
                elif job.info.t_run:
                    self._last_writer[path] = job

    def faults_of(self, job: _Job) -> Iterator[str]:
        if job.info.fate == COMPLETED:
            for path in job.makes:
                if path not in self._active_writers and self._stamp(path) == _GONE:
                    yield f"its output {path} is gone"
        if job.info.t_run and job.info.fate in (COMPLETED, FAILED):
            for path in job.needs:
                if writers := self._active_writers.get(path):
                    if (first := writers[0]).place < job.place and first.info.id > job.info.id:
                        yield f"its input {path} is being made anew by {first.info.id}"
                elif (now := self._stamp(path)) and not self._is_as_expected(job, path, now):
                    yield f"its input {path} has changed"

    def _is_as_expected(self, job: _Job, path: str, now: str) -> bool:
        """A later job's declared change of a file does not outdate those that came before."""
        last = self._last_writer.get(path)
        if last and last.place >= job.place:
            # But a job is outdated by a producer that it should have waited for.
            is_planned = path in last.needs or self._first_writer[path].place < job.place
            if is_planned and _is_same(now, last.left.get(path), last.info.t_cleanup):
                return True
        return path not in job.makes and _is_same(now, job.found.get(path), job.info.t_run)

    def _look_at(self, path: str) -> str | None:
        """None if there is no telling."""
        try:
            return stamp_of(path)
        except (FileNotFoundError, NotADirectoryError):
            if path not in self._first_writer:
                self._warn(f"the input {path} is gone, and no job of the DAG makes it")
            return _GONE
        except OSError as error:
            self._warn(f"cannot tell whether {path} has changed: {error.strerror}")
            return None


def _is_same(now: str, then: str | None, at: float | None) -> bool:
    return now == then if then is not None else modified_at(now) <= (at or 0)


def _summary(faults: list[str]) -> str:
    return faults[0] + (f", among {len(faults)} files that are out of date" if faults[1:] else "")
