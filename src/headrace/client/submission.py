"""Sends jobs in batches, building the next while the manager commits the last."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from headrace.client.jobspec.process import with_inheritance
from headrace.client.link.connection import Connection
from headrace.client.link.pool import ConnectionPool
from headrace.errors import FormatError
from headrace.formats.jobid import JobID
from headrace.formats.text import to_bytes
from headrace.formats.tree import Tree
from headrace.model.jobspec.environments import Splitter, characters_in
from headrace.model.jobspec.parts import JobspecParts
from headrace.protocol import requests

_BATCH_JOBS = 1000
_BATCH_TEMPLATES = 200
_BATCH_CHARACTERS = 2**23  # JSON takes up to six bytes for most, and a request may have 64 MiB


Group = tuple[str, int]  # a name for the jobs of one submit, and a limit on them


class Submission(NamedTuple):
    parts: JobspecParts
    urgency: int
    flags: tuple[str, ...] = ()


class _Batch:
    def __init__(self, first: Submission, splitter: Splitter) -> None:
        self._terms = first.urgency, first.flags
        self._splitter = splitter
        self._environments: list[Tree | None] = []
        self._latest: list[Tree | None] = []  # the last of those, with its base's variables
        self._base_index = 0
        self._bases: list[tuple[int, int]] = []
        self._templates: list[tuple[Tree, int]] = []
        self._params: list[Tree | None] = []
        self._characters = 0
        self.jobs: list[tuple[int, list[str], int | None]] = []

    def takes(self, submission: Submission) -> bool:
        return (
            (submission.urgency, submission.flags) == self._terms
            and len(self.jobs) < _BATCH_JOBS
            and len(self._templates) < _BATCH_TEMPLATES
            and self._characters < _BATCH_CHARACTERS
        )

    def add(self, parts: JobspecParts) -> None:
        environments, templates = self._environments, self._templates
        if self._latest != [parts.environment]:
            self._latest = [parts.environment]
            self._add_environment(parts.environment)
        template = parts.template, len(environments) - 1
        # By identity, since == would take 1 for true and 1.0 in a user's attributes.
        if not templates or templates[-1][0] is not template[0] or templates[-1] != template:
            templates.append(template)
            self._characters += len(repr(parts.template))
        self.jobs.append((len(templates) - 1, parts.command, parts.copy))
        self._characters += sum(map(len, parts.command))
        self._params.append(parts.params)
        if parts.params:
            self._characters += len(repr(parts.params))

    def _add_environment(self, environment: Tree | None) -> None:
        base, own = self._splitter.split(environment) if environment else (None, environment)
        if base:
            if not self._bases or self._environments[self._base_index] is not base:
                self._base_index = self._append(base)
            self._bases.append((len(self._environments), self._base_index))
        self._append(own)

    def _append(self, variables: Tree | None) -> int:
        self._environments.append(variables)
        self._characters += characters_in(variables or {})
        return len(self._environments) - 1

    def request(
        self, throttle: Group | None, max_fails: Group | None, continues: int | None
    ) -> requests.Submit:
        return requests.Submit(
            token=os.urandom(16).hex(),
            environments=self._environments,
            templates=[(with_inheritance(template), n) for template, n in self._templates],
            bases=self._bases,
            jobs=self.jobs,
            params=self._params if any(self._params) else (),
            urgency=self._terms[0],
            flags=self._terms[1],
            throttle=throttle,
            max_fails=max_fails,
            existing_files=_existing_files(template for template, _ in self._templates),
            continues=continues,
            submitter=surrounding_job(),
        )


def submit_all(
    connection: Connection,
    submissions: Iterable[Submission],
    warn: Callable[[str], None],
    throttle: Group | None = None,
    max_fails: Group | None = None,
) -> Iterator[list[JobID]]:
    """Yields the ids of each batch once it is on disk. A batch is taken whole or not at all."""
    warned: set[str] = set()
    batches = _batches(submissions)
    batch, previous = next(batches, None), None
    while batch:
        connection.send(request := batch.request(throttle, max_fails, previous))
        count, failure = len(batch.jobs), None
        try:
            batch = next(batches, None)
        except BaseException as error:  # the batch under way must be accounted for first
            failure = error
        reply = connection.receive(request)
        previous = reply["first"]
        for warning in reply["warnings"]:
            if warning not in warned:
                warned.add(warning)
                warn(warning)
        yield list(map(JobID, range(reply["first"], reply["first"] + count)))
        if failure:
            raise failure


def submit_one(pool: ConnectionPool, submission: Submission, warn: Callable[[str], None]) -> JobID:
    with pool.borrow() as connection:
        ((job_id,),) = submit_all(connection, [submission], warn)
    return job_id


def new_throttle(limit: int | None) -> Group | None:
    return _new_group("--throttle", limit)


def new_failure_limit(limit: int | None) -> Group | None:
    return _new_group("--max-fails", limit)


def _new_group(flag: str, limit: int | None) -> Group | None:
    if limit is not None and (type(limit) is not int or not 1 <= limit < 2**31):
        raise FormatError(f"{flag} must be a number of 1 or more, not {limit!r}")
    return None if limit is None else (os.urandom(8).hex(), limit)


def _existing_files(templates: Iterable[Tree]) -> list[str]:
    """In a DAG, a job may need a file that none makes. Only the client has its user's rights."""
    needed: dict[str, None] = {}
    for template in templates:
        system = template["attributes"].get("system", {})
        if "dag" in system and "file" in str(dependencies := system.get("dependencies")):
            from headrace.model.jobspec.dependencies import read_plan  # few submits need it

            # The manager says what is wrong with a malformed jobspec.
            with contextlib.suppress(FormatError, AttributeError, KeyError, TypeError):
                needed |= dict.fromkeys(read_plan(dependencies, system.get("cwd")).needed_files)
    return [path for path in needed if os.path.exists(to_bytes(path))]


def _batches(submissions: Iterable[Submission]) -> Iterator[_Batch]:
    batch, splitter = None, Splitter()
    for submission in submissions:
        if batch and not batch.takes(submission):
            yield batch
            batch = None
        batch = batch or _Batch(submission, splitter)
        batch.add(submission.parts)
    if batch:
        yield batch


def surrounding_job() -> int | None:
    try:
        job_id = JobID(os.environ["FLUX_JOB_ID"])
    except (KeyError, FormatError):
        return None
    return job_id if job_id < 2**62 else None
