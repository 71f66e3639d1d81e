"""Recordings from Flux and its test jobspecs, which live outside the project."""

import os
from pathlib import Path

import pytest

from support.paths import ROOT

DATA = Path(os.environ.get("HEADRACE_REFERENCE_DATA") or ROOT.parent / "shared/data")

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"no reference data at {DATA}")


def cases(pattern):
    """The matching files as test parameters, or one skipped case if there are none."""
    found = [pytest.param(path, id=path.stem) for path in sorted(DATA.glob(pattern))]
    return found or [pytest.param(None, marks=needs_data)]
