"""The files that a job's output goes to, worked out from its eventlog.

Nothing is stored for this. Each grant is folded again, which gives the launches that the agents
got, and so the paths that they made of the job's templates.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from headrace.core.execution.dispatch import shard_launches
from headrace.core.job import Job
from headrace.formats.jobid import JobID
from headrace.model.job.events import Alloc, Grow, Realloc
from headrace.model.job.exec_events import TasksStarted
from headrace.model.jobspec.calls import is_call
from headrace.model.jobspec.streams import printed_paths
from headrace.model.jobspec.tags import Tags, has_ascii_ids
from headrace.server.cluster.slurm_variables import variables_for
from headrace.server.engine import Engine
from headrace.system.output_files import full_path

_MOST_FILES = 10_000
_MOST_CHARACTERS = 2**22  # of all the paths that are worked out, which bounds time and memory
_LEAST_CHARACTERS = 64  # that each of those counts for
_GRANTS = (Alloc.name, Realloc.name, Grow.name)
_ENDED = -1


class OutputFile(NamedTuple):
    path: str
    rank: int
    host: str


class Whereabouts(NamedTuple):
    userid: int
    is_call: bool  # its standard output is its result
    # Each with whether its tasks have started. Files are only ever added, and at the end.
    files: list[tuple[OutputFile, bool]]
    has_more_files: bool


def whereabouts(engine: Engine, job_id: int) -> Whereabouts:
    engine.require_known(job_id)
    job = engine.core.jobs.get(job_id)
    return _whereabouts(engine, job_id, job.exec_events if job else _ENDED)


@lru_cache(maxsize=32)
def _whereabouts(engine: Engine, job_id: int, progress: int) -> Whereabouts:
    """`progress` changes whenever tasks start, so a follower's repeated question costs nothing."""
    job, parts = engine.any_job(job_id), engine.store.jobspecs.parts(job_id)
    system = parts.template["attributes"].get("system", {})
    paths = printed_paths(system)
    templates = [path for path in dict.fromkeys(paths) if path and path != os.devnull]
    files: dict[OutputFile, bool] = {}
    if templates:
        characters, ascii_ids = 0, has_ascii_ids(parts.template, parts.environment)
        for file, started in _files(engine, job, templates, ascii_ids):
            characters += max(len(file.path), _LEAST_CHARACTERS)
            if characters > _MOST_CHARACTERS or (len(files) == _MOST_FILES and file not in files):
                return Whereabouts(job.userid, is_call(system), list(files.items()), True)
            files[file] = started or files.get(file, False)
    return Whereabouts(job.userid, is_call(system), list(files.items()), False)


def _files(
    engine: Engine, job: Job, templates: list[str], ascii_ids: bool
) -> Iterator[tuple[OutputFile, bool]]:
    shown_id = JobID(job.id).f58plain if ascii_ids else JobID(job.id).f58
    by_task = any("{{task" in template for template in templates)
    started = {
        (start.attempt, start.shard or start.rank)
        for entry in engine.store.events.all_of(job.id, "exec")
        if entry.name == TasksStarted.name
        for start in [TasksStarted.read(entry.timestamp, entry.context or {})]
    }
    for then, shards in _grants(engine, job):
        slurm: dict[str, str] = {}
        for key, launch in shard_launches(then, shards):
            share = then.current.shards[key].share
            if then.template.slurm and not slurm:  # names of files use none that differ by node
                slurm = variables_for(engine, launch, share.rank, then)
            tags = Tags(launch, shown_id, share.host, share.rank, None, slurm)
            tasks = [task for group in launch.groups for task in group.ranks]
            for local, task in enumerate(tasks if by_task else tasks[:1]):
                for template in templates:
                    path = full_path(tags.render(template, task, local), job.template.cwd)
                    has_started = (then.current.number, key) in started
                    yield OutputFile(path, share.rank, share.host), has_started


def _grants(engine: Engine, job: Job) -> Iterator[tuple[Job, list[int]]]:
    """The job as it was after each grant, with the shards that the grant brought."""
    then = Job(job.id, job.template, job.program)
    for entry in engine.store.events.all_of(job.id, "main"):
        had = set(then.current.shards) if entry.name == Grow.name else set()
        then.apply(entry)
        if entry.name in _GRANTS and (new := [key for key in then.current.live if key not in had]):
            yield then, new
