"""The task of an `Executor`'s job: makes the call, and writes its outcome to standard output."""

import io
import os
import pickle
import sys
import traceback

import cloudpickle

from headrace.client.executor import script
from headrace.client.executor.outcome import CALL_FILE, CallError, Outcome, encode, unpickle


def main() -> int:
    """The status tells the manager whether to retry, and whether to start what depends on it."""
    with open(os.dup(1), "wb") as channel:
        os.dup2(2, 1)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # or a signal would lose what it printed
        try:
            outcome = Outcome(_call())
        except BaseException as error:
            outcome = _raised(error)
            sys.stderr.write(outcome.traceback or "")
        channel.write(encode(outcome))
    return 0 if outcome.traceback is None else 1


def _call() -> bytes:
    is_first = os.environ["FLUX_TASK_RANK"] == "0"
    with open(os.path.join(os.environ["FLUX_JOB_TMPDIR"], CALL_FILE), "rb") as file:
        sys.path[:] = dict.fromkeys([*pickle.load(file), *sys.path])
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
