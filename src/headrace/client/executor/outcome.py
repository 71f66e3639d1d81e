"""What a call returned or raised, as it travels in its job's captured standard output.

So no file system need be shared, nothing is left to remove, and a purge takes it with the job.
"""

import base64
import pickle
from typing import Any, NamedTuple

from headrace.client.job import Job
from headrace.errors import HeadraceError

CALL_FILE = "headrace-call"  # the file of the jobspec that holds the call
# Whatever a site's Python prints as it starts comes before this.
_MARK = b"\nheadrace-outcome:"


class CallError(HeadraceError):
    """An `Executor`'s call gave nothing back: its job died, or pickling failed."""


class Outcome(NamedTuple):
    pickled: bytes  # the result, or else the exception
    traceback: str | None = None  # set if it raised


def encode(outcome: Outcome) -> bytes:
    return _MARK + base64.b64encode(pickle.dumps(tuple(outcome))) + b"\n"


def read_outcomes(job: Job, attempt: int | None) -> dict[int, Outcome]:
    """By task, the first to report first. One that was killed as it wrote has none."""
    printed: dict[int, bytearray] = {}
    for chunk in job.chunks():
        if chunk.stream == "stdout" and chunk.attempt == attempt:
            printed.setdefault(chunk.task, bytearray()).extend(chunk.data)
    return {
        task: Outcome(*pickle.loads(base64.b64decode(data.rpartition(_MARK)[2])))
        for task, data in printed.items()
        if _MARK in data and data.endswith(b"\n")
    }


def result_of(job_id: int) -> Any:
    """What a future among a call's arguments is unpickled as, within the job that takes it."""
    from headrace.client.instance import connect

    with connect() as instance:
        job = instance.job(job_id)
        outcomes = read_outcomes(job, job.info().attempt)
    if 0 not in outcomes:
        raise CallError(f"the job {job.id} ended before its call returned")
    return pickle.loads(outcomes[0].pickled)
