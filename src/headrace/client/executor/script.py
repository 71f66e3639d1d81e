"""Makes the functions and classes of the user's script findable in `__main__` of a call's job.

They arrive by value, but `pickle`, and so `multiprocessing`, passes them on by name. A process that
is spawned, and not forked, runs this module in place of the script, which its node may not have.
"""

import contextlib
import os
import pickle
import sys
import threading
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
    main.__spec__ = _ScriptSpec(definitions)


class _ScriptSpec(ModuleSpec):
    """Saves the definitions when `multiprocessing` asks which module a child is to run."""

    def __init__(self, definitions: dict[str, Any]) -> None:
        super().__init__(__name__, None)
        self._unsaved = definitions
        self._lock = threading.RLock()

    def __getattribute__(self, attribute: str) -> Any:
        if attribute == "name":
            self._save()
        return super().__getattribute__(attribute)

    def _save(self) -> None:
        with self._lock:
            definitions, self._unsaved = self._unsaved, {}
            if definitions:
                with contextlib.suppress(Exception), open(_path(), "wb") as file:
                    cloudpickle.dump(definitions, file)


def _path() -> str:
    return os.path.join(os.environ["FLUX_JOB_TMPDIR"], f".script.{os.environ['FLUX_TASK_RANK']}")


if __name__ == "__mp_main__":
    # A child that needs none of the definitions goes on without them.
    with contextlib.suppress(OSError, EOFError), open(_path(), "rb") as _file:
        globals().update(pickle.load(_file))
