"""Headrace's stand-in for the parts of Flux's Python module that workflow tools use."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError("Headrace's flux module needs Python 3.11 or later")


def _load_headrace() -> None:
    """A client may have an environment of its own, which must see no other package of ours."""
    package_parent = os.path.realpath(__file__).rsplit(os.sep, 5)[0]
    spec = PathFinder.find_spec("headrace", [package_parent])
    if not (spec and spec.loader):
        raise ImportError(f"this flux module is part of Headrace, which is not in {package_parent}")
    sys.modules["headrace"] = package = module_from_spec(spec)
    spec.loader.exec_module(package)


if "headrace" not in sys.modules:
    _load_headrace()

from headrace.compat.flux.modules import install  # noqa: E402

install(sys.modules[__name__])
