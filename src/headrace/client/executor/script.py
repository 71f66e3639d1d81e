"""Makes the functions and classes of the user's script findable in `__main__` of a call's job.

They arrive by value, but `pickle`, and so `multiprocessing`, passes them on by name. A process that
is spawned, and not forked, runs this module in place of the script, which its node may not have.
"""

import contextlib
import os
import pickle
import sys
from importlib.machinery import ModuleSpec
from types import FunctionType
from typing import Any

import cloudpickle


def is_defined_by_script(value: object) -> bool:
    """Whether it is a function or a class at the top level of the running script."""
    if not isinstance(value, FunctionType | type) or value.__module__ != "__main__":
        return False
    return getattr(sys.modules["__main__"], value.__qualname__, None) is value


def install(definitions: dict[str, Any]) -> None:
    main = sys.modules["__main__"]
    vars(main).update(definitions)
    # The call itself does not need the file, so it goes on without it.
    with contextlib.suppress(Exception), open(_path(), "wb") as file:
        cloudpickle.dump(definitions, file)
        main.__spec__ = ModuleSpec(__name__, None)  # what `multiprocessing` has a child run


def _path() -> str:
    return os.path.join(os.environ["FLUX_JOB_TMPDIR"], f".script.{os.environ['FLUX_TASK_RANK']}")


if __name__ == "__mp_main__":
    with open(_path(), "rb") as _file:
        globals().update(pickle.load(_file))
