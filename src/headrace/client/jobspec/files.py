"""Reads a jobspec file, which in version 2 may describe several jobs."""

import os
import re
import time
from typing import NamedTuple

from headrace.client.files import naming, read_text
from headrace.client.jobspec.jobspec import Jobspec
from headrace.client.link.address import PathLike
from headrace.model.jobspec import version2 as jobspec_v2
from headrace.model.jobspec.reading import parse_jobspec_text


class JobsOfFile(NamedTuple):
    jobspecs: list[Jobspec]
    dag: str | None = None  # a name generated for them; close that DAG after submitting them


def read_jobs(path: PathLike) -> JobsOfFile:
    text, source = read_text(path), "stdin" if path == "-" else os.fspath(path)
    with naming(source):
        document = parse_jobspec_text(text)
        if not jobspec_v2.needs_expanding(document):
            return JobsOfFile([Jobspec(document)])
        jobs, dag = list(jobspec_v2.expand(document, time.time()).values()), None
        if len(jobs) > 1 and "dag" not in jobs[0]["attributes"]["system"]:
            stem = re.sub(r"\W+", "-", os.path.splitext(os.path.basename(source))[0]).strip("-")
            dag = f"{stem[:40] or 'jobspec'}-{os.urandom(3).hex()}"
            for job in jobs:
                job["attributes"]["system"]["dag"] = dag
        return JobsOfFile(list(map(Jobspec, jobs)), dag)
