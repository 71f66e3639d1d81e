"""Where the checkout and its parts are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
RELEASED = TESTS / "released"
