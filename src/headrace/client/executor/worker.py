"""The task of an `Executor`'s job: makes the call, and writes its outcome to standard output."""

import base64
import contextlib
import io
import os
import pickle
import sys
import traceback
from importlib import import_module
from typing import BinaryIO

import cloudpickle

from headrace.client.executor import script
from headrace.client.executor.outcome import CallError, Outcome, encode, unpickle
from headrace.model.jobspec.calls import CALL_FILE
from headrace.protocol.forks import CALL_VARIABLE


def main() -> int:
    """The status tells the manager whether to retry, and whether to start what depends on it."""
    with open(os.dup(1), "wb") as channel:
        os.dup2(2, 1)
        _print_by_lines()
        try:
            outcome = Outcome(_call())
        except BaseException as error:
            outcome = _raised(error)
            sys.stderr.write(outcome.traceback or "")
        channel.write(encode(outcome))
    return 0 if outcome.traceback is None else 1


def warm_up(path: list[str], preload: list[str]) -> None:
    """Does once what each call would do first. A module that fails, fails each call in its job."""
    _print_by_lines()
    with contextlib.suppress(BaseException):
        _import(path, preload)
    for entry in [entry for entry, finder in sys.path_importer_cache.items() if finder is None]:
        del sys.path_importer_cache[entry]  # the directory may be made later


def rehearse() -> None:
    """Goes through the steps of a call, with no effect."""
    os.environ[CALL_VARIABLE] = base64.b64encode(cloudpickle.dumps(lambda: None)).decode()
    with _open_call() as file:
        encode(Outcome(cloudpickle.dumps(unpickle(file)())))


def _print_by_lines() -> None:
    """Or a signal would lose what the call has printed."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.line_buffering:
        sys.stdout.reconfigure(line_buffering=True)


def _import(path: list[str], preload: list[str]) -> None:
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    for name in preload:
        if name not in sys.modules:
            import_module(name)


def _open_call() -> BinaryIO:
    """The agent moves a small call from the command, which any user could see, to a variable."""
    if text := os.environ.pop(CALL_VARIABLE, None):
        return io.BytesIO(base64.b64decode(text))
    return open(os.path.join(os.environ["FLUX_JOB_TMPDIR"], CALL_FILE), "rb")


def _call() -> bytes:
    is_first = os.environ["FLUX_TASK_RANK"] == "0"
    with _open_call() as file:
        setting = pickle.load(file)
        _import(*(setting if isinstance(setting, tuple) else (setting, [])))  # as of version 0.1
        try:
            function, args, kwargs, *rest = unpickle(file)  # version 0.1 stored no rest
        except Exception as error:
            raise CallError(f"the call cannot be unpickled in its job: {error!r}") from error
    if any(rest):
        script.install(*rest)
    result = function(*args, **kwargs)
    try:
        return bytes(cloudpickle.dumps(result if is_first else None))
    except Exception as error:
        kind = type(result).__name__
        raise CallError(f"the result, of type {kind}, cannot be pickled: {error}") from error


def _raised(error: BaseException) -> Outcome:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        pickled = cloudpickle.dumps(error)
        pickle.loads(pickled)  # fails for many a class with a constructor of its own
    except Exception as cause:
        pickled = pickle.dumps(
            CallError(f"the call raised {error!r}, which cannot be pickled: {cause}")
        )
    return Outcome(pickled, text)
