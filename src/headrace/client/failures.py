"""Groups failed jobs by their cause, for `why --failed` and `Instance.failures`."""

import signal
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from headrace.client.job import Job
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import JobFilter, jobs_by_id, list_rows, with_details
from headrace.errors import RefusedError
from headrace.formats import hostlist
from headrace.formats.error_lines import common_patterns, generalized, telling_line
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo, exit_code
from headrace.model.job.outcome import JobException, describe_end
from headrace.protocol import requests

KILLED = 128 + signal.SIGKILL  # as by the kernel, when a node's memory runs out

_PAGE_JOBS = 1000
_TAIL_LINES = 20
_FRUITLESS_READS = 10  # in a row, after which the files of like jobs are left unread
# Whatever such a job printed last, it is not why the job ended.
_SAYS_IT_ALL = ("timeout", "oom", "cancel", "preempt", "allocation-end")


@dataclass(frozen=True, slots=True, kw_only=True)
class FailureCause:
    """Jobs that failed in the same way."""

    kind: str  # "exit", "signal", or the type of their exception, such as "timeout" or "oom"
    exit_code: int | None  # of the first two kinds; 128 + N for the signal N
    message: str | None  # the telling line or the exception's note, with `<n>` where they differ
    jobs: tuple[JobID, ...]  # in the order of submission
    took_down: int  # how many others never ran because of these
    node: str | None  # if all of several jobs ran there, and others of that name elsewhere
    example: JobInfo  # with its details
    example_message: str | None

    @property
    def summary(self) -> str:
        """A phrase that can follow "3 jobs"."""
        if self.kind in ("exit", "signal"):
            ending = describe_end(None, (self.exit_code or 0) << 8)
            ending = ending if self.exit_code else "completed without making a symbol"
            return f"{ending}: {self.message}" if self.message else ending
        if self.kind == "timeout":
            return "ran out of time"
        if self.kind == "oom":
            return "ran out of memory"
        ending = describe_end(JobException(self.kind, 0, self.message or ""), None)
        return ending.replace("was ", "got ", 1) if ending.startswith("was ") else ending


class _Failure(NamedTuple):
    job: JobInfo
    took_down: int
    message: str | None


def find_causes(pool: ConnectionPool, dag: str | None, since: float | None) -> list[FailureCause]:
    """The most common first."""
    by_end: dict[tuple[str, int | None], list[_Failure]] = defaultdict(list)
    for failure in _with_messages_from_files(pool, list(_failures(pool, dag, since))):
        by_end[_end_of(failure.job)].append(failure)
    causes = [
        _cause(*end, pattern, alike, _example(pool, alike), _common_node(pool, alike))
        for end, failures in by_end.items()
        for pattern, alike in _by_message(failures).items()
    ]
    with_details(pool, [cause.example for cause in causes])
    return sorted(causes, key=lambda cause: (-len(cause.jobs), -cause.took_down, cause.jobs[0]))


def _failures(pool: ConnectionPool, dag: str | None, since: float | None) -> Iterator[_Failure]:
    took_down = dict(pool.call(requests.FailedRoots(dag=dag, since=since or 0))["rows"])
    ids = list(took_down)
    for start in range(0, len(ids), _PAGE_JOBS):
        jobs = [job for job in jobs_by_id(pool, ids[start : start + _PAGE_JOBS]) if job]
        request = requests.LastWords(attempts=[(job.id, job.attempt or 0) for job in jobs])
        for job, (stderr, stdout) in zip(jobs, pool.call(request)["rows"], strict=True):
            yield _Failure(job, took_down[job.id], _message(job, stderr, stdout))


def _with_messages_from_files(pool: ConnectionPool, failures: list[_Failure]) -> Iterator[_Failure]:
    """The end of a failed job's stderr is stored, but an error in its stdout's file is not.

    Each file takes a call to its node, so they are read only while that pays.
    """
    silent = [f.job for f in failures if f.job.attempt and not (f.message or _fatal(f.job))]
    in_files = {job.id for job in with_details(pool, silent) if job.output}
    fruitless: Counter[tuple[str, int]] = Counter()
    for failure in failures:
        job, message = failure.job, failure.message
        if job.id in in_files and fruitless[alike := (job.name, exit_code(job))] < _FRUITLESS_READS:
            lines: list[str] = []
            with suppress(RefusedError):  # its file or its node is gone
                lines.extend(Job(pool, job.id).logs(tail=_TAIL_LINES))
            message = telling_line("".join(lines), alarms_only=True)
            fruitless[alike] = 0 if message else fruitless[alike] + 1
        yield failure._replace(message=message)


def _fatal(job: JobInfo) -> JobException | None:
    return job.exception if job.exception and job.exception.severity == 0 else None


def _end_of(job: JobInfo) -> tuple[str, int | None]:
    if fatal := _fatal(job):
        return fatal.type, None
    code = exit_code(job)
    return "signal" if 128 < code < 128 + signal.SIGRTMIN else "exit", code


def _message(job: JobInfo, stderr: str, stdout: str) -> str | None:
    if fatal := _fatal(job):
        return None if fatal.type in _SAYS_IT_ALL else fatal.note or None
    # Standard output is mostly results, and a signal may come in the middle of anything.
    by_signal = _end_of(job)[0] == "signal"
    return (
        telling_line(stderr, alarms_only=True)
        or (None if by_signal else telling_line(stderr))
        or telling_line(stdout, alarms_only=True)
    )


def _by_message(failures: list[_Failure]) -> dict[str, list[_Failure]]:
    lines = [generalized(failure.message or "") for failure in failures]
    patterns = common_patterns(lines)
    groups: dict[str, list[_Failure]] = defaultdict(list)
    for failure, line in zip(failures, lines, strict=True):
        groups[patterns[line]].append(failure)
    return groups


def _example(pool: ConnectionPool, failures: list[_Failure]) -> _Failure:
    """Where a limit may be to blame, the one that had the most, since advice starts from that."""
    kind, code = _end_of(failures[0].job)
    if kind == "oom" or code == KILLED:
        with_details(pool, [failure.job for failure in failures])
        return max(failures, key=lambda failure: failure.job.mem or 0)
    return max(failures, key=lambda failure: failure.job.duration if kind == "timeout" else 0)


def _cause(
    kind: str,
    code: int | None,
    pattern: str,
    failures: list[_Failure],
    example: _Failure,
    node: str | None,
) -> FailureCause:
    is_verbatim = all(failure.message == example.message for failure in failures)
    return FailureCause(
        kind=kind,
        exit_code=code,
        message=example.message if is_verbatim else pattern,
        jobs=tuple(failure.job.id for failure in failures),
        took_down=sum(failure.took_down for failure in failures),
        node=node,
        example=example.job,
        example_message=example.message,
    )


def _common_node(pool: ConnectionPool, failures: list[_Failure]) -> str | None:
    """Only if such jobs have also run elsewhere. Otherwise nothing speaks against the node."""
    nodelists = {failure.job.nodelist or "" for failure in failures}
    common = set.intersection(*(set(hostlist.parse(nodelist)) for nodelist in nodelists))
    if not len(common) == 1 < len(failures):
        return None
    node, job = common.pop(), failures[0].job
    elsewhere = {"and": [{"t_run": [">0"]}, {"not": [{"hostlist": [node]}]}]}
    wanted = JobFilter(name=job.name, user=job.userid, constraint=elsewhere)
    return node if next(list_rows(pool, 1, wanted)) else None
