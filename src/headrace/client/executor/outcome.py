"""What a call returned or raised, as it travels in its job's captured standard output.

So no file system need be shared, nothing is left to remove, and a purge takes it with the job.
"""

import base64
import io
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import headrace
from headrace.errors import HeadraceError

if TYPE_CHECKING:  # a call's job starts sooner, and forks faster, without the client's modules
    from headrace.client.instance import Instance
    from headrace.client.job import Job
    from headrace.model.job.info import JobInfo

# Whatever a site's Python prints as it starts comes before this.
_MARK = b"\nheadrace-outcome:"


class CallError(HeadraceError):
    """An `Executor`'s call gave nothing back: its job died, or pickling failed."""


class Outcome(NamedTuple):
    pickled: bytes  # the result, or else the exception
    traceback: str | None = None  # set if it raised


def encode(outcome: Outcome) -> bytes:
    return _MARK + base64.b64encode(pickle.dumps(tuple(outcome))) + b"\n"


def decode(printed: bytes | bytearray) -> Outcome | None:
    """None unless the text ends in a whole outcome."""
    if _MARK in printed and printed.endswith(b"\n"):
        return Outcome(*pickle.loads(base64.b64decode(printed.rpartition(_MARK)[2])))
    return None


def read_outcomes(job: "Job", attempt: int | None) -> dict[int, Outcome]:
    """By task, the first to report first. One that was killed as it wrote has none."""
    printed: dict[int, bytearray] = {}
    for chunk in job.chunks():
        if chunk.stream == "stdout" and chunk.attempt == attempt:
            printed.setdefault(chunk.task, bytearray()).extend(chunk.data)
    return {task: outcome for task, data in printed.items() if (outcome := decode(data))}


def with_reruns(instance: "Instance", job_id: int) -> list["JobInfo"]:
    """The job, its rerun, the rerun of that, and so on."""
    runs = [instance.job(job_id).info()]
    while rerun := runs[-1].rerun_as:
        runs.append(instance.job(rerun).info())
    return runs


def result_of(job_id: int) -> Any:
    """What a future among a call's arguments is unpickled as, within the job that takes it.

    A dependency moves on to a rerun, so the result is that of the latest run that succeeded.
    """
    from headrace.client.instance import connect

    with connect() as instance:
        succeeded = [run for run in with_reruns(instance, job_id) if run.success]
        job = instance.job(succeeded[-1].id if succeeded else job_id)
        outcomes = read_outcomes(job, succeeded[-1].attempt) if succeeded else {}
    if 0 not in outcomes:
        raise CallError(f"the job {job.id} ended before its call returned")
    return unpickle(io.BytesIO(outcomes[0].pickled))


def call_each(work: tuple[Callable[..., Any], list[tuple[Any, ...]]]) -> list[Any]:
    """A chunk of `map`. It is here, since a warm interpreter has imported this module."""
    function, rows = work
    return [function(*row) for row in rows]


def unpickle(file: BinaryIO) -> Any:
    """Reads a stored call or outcome, which an earlier version may have written."""
    return _Unpickler(file).load()


class _Unpickler(pickle.Unpickler):
    """Finds our classes and functions by name alone, since their modules are private and move."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("headrace."):
            if name in headrace.__all__:
                return getattr(headrace, name)
            if name == "JobspecParts":  # inside a `Jobspec`
                return super().find_class("headrace.model.jobspec.parts", name)
            if name in _STORED_NAMES:
                return _STORED_NAMES[name]
        return super().find_class(module, name)


# The private names that stored calls may hold.
_STORED_NAMES = {
    "result_of": result_of,
    "call_each": call_each,
    "_call_each": call_each,  # its name in version 0.1
    "_same": lambda value: value,  # version 0.1 wrote it for a future that had its result already
}
