"""Sizes and counts that `make test` keeps small, and `make soak` runs in full."""

import os


def scaled(usual, soak):
    """`make soak` runs the test files that import this module."""
    return soak if os.environ.get("HEADRACE_SOAK") else usual
