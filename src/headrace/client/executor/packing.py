"""Turns a call into a jobspec that carries it."""

import base64
import io
import marshal
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from headrace.client.executor.outcome import CallError, result_of
from headrace.client.executor.script import is_defined_by_script
from headrace.client.jobspec.jobspec import Jobspec
from headrace.client.jobspec.options import JobOptions
from headrace.client.jobspec.process import working_directory
from headrace.errors import FormatError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.jobspec.calls import CALL_FILE
from headrace.protocol.frames import MAX_REQUEST_BYTES

JobOf = Callable[[Future[Any]], JobID | None]

_MAX_CALL_BYTES = MAX_REQUEST_BYTES // 2  # base64 and the environment take the rest
# A call up to this size is its job's last argument, so that many calls can share one template.
_MAX_ARGUMENT_BYTES = 24 * 1024
_ROOT = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
# Not `python_command`: this is the user's Python, with their variables and their locale's encoding.
_PROGRAM = (
    f"import runpy, sys; sys.path.append({_ROOT!r}); "
    "runpy.run_module('headrace.entry', run_name='__main__')"
)
_INSTEAD = {
    "max_workers": "as many calls run at once as fit the instance",
    "initializer": "Executor(preload=[NAME]) imports a module once in each interpreter",
    "preload": "give it to Executor()",
}


class Interpreter(NamedTuple):
    """What an executor's calls are forked from. No other executor shares its imports."""

    id: str
    preload: list[str]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, job_of: JobOf) -> None:
        super().__init__(file)
        self._job_of = job_of
        self.needed: list[JobID] = []
        self.definitions: dict[str, Any] = {}  # of the script, as far as the call uses them

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if is_defined_by_script(value):
            self.definitions[value.__qualname__] = value
        if not isinstance(value, Future):
            return super().reducer_override(value)
        if (job_id := self._job_of(value)) is not None:
            self.needed.append(job_id)
            return result_of, (job_id,)
        if not value.done() or value.cancelled() or value.exception():
            raise TypeError("a future that is not of this instance must have its result already")
        return operator.getitem, ([value.result()], 0)


def check_options(options: JobOptions) -> None:
    for name in _INSTEAD.keys() & options.keys():
        raise TypeError(f"{name!r} is not a job option; {_INSTEAD[name]}")
    for name in ("error", "on_output"):
        if options.get(name):
            raise FormatError(
                f"an Executor takes no {name}=, since a job's standard output carries the result; "
                "output= names a file for all that a call prints"
            )
    Jobspec.from_command(["python"], **options)


def new_interpreter(preload: Iterable[str]) -> Interpreter:
    names = [preload] if isinstance(preload, str) else list(preload)
    for name in names:
        if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
            raise FormatError(f"preload takes names of modules, such as 'numpy', not {name!r}")
    return Interpreter(os.urandom(8).hex(), names)


def pack_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: JobOptions,
    interpreter: Interpreter,
    job_of: JobOf,
) -> Jobspec:
    """`job_of` gives the job of a future, if the manager can order the two."""
    if not callable(function):
        raise TypeError(f"{function!r} is not callable; Instance.submit runs commands")
    name, file = name_of(function), io.BytesIO()
    path = _absolute(tuple(sys.path), working_directory())
    pickle.dump((path, interpreter.preload), file)
    pickler = _Pickler(file, job_of)
    try:
        # The definitions come last, and so are complete by the time that they are written.
        pickler.dump((function, args, kwargs, pickler.definitions))
    except Exception as error:
        raise CallError(f"the call of {name} cannot be pickled: {error}") from error
    if file.tell() > _MAX_CALL_BYTES:
        raise CallError(
            f"the call of {name} is {file.tell() >> 20} MiB when pickled, over the limit of "
            f"{_MAX_CALL_BYTES >> 20} MiB; pass large data as a file's path or as a future"
        )
    data = base64.b64encode(file.getvalue()).decode()
    command = [sys.executable, "-P", "-c", _PROGRAM, "call"]
    attributes: Tree = {"shell.options.interpreter": interpreter._asdict() | {"path": path}}
    if file.tell() <= _MAX_ARGUMENT_BYTES:
        command.append(data)
    else:
        attributes[f"files.{CALL_FILE}"] = {"mode": 0o100600, "encoding": "base64", "data": data}
    options = options.copy()
    options["name"] = options.get("name") or name
    options["attributes"] = {**(options.get("attributes") or {}), **attributes}
    options["input"] = options.get("input") or os.devnull  # or a call that reads it would hang
    options["error"] = options.pop("output", None)  # the worker turns all printing that way
    if pickler.needed:
        given = options.get("dependencies") or []
        options["dependencies"] = [
            *([given] if isinstance(given, str) else given),
            *(f"afterok:{job_id:d}" for job_id in pickler.needed),
        ]
    return Jobspec.from_command(command, **options)


@lru_cache(maxsize=1)
def _absolute(path: tuple[str, ...], directory: str) -> list[str]:
    return [os.path.normpath(os.path.join(directory, entry)) for entry in path]


def name_of(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # as of a `partial`
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
