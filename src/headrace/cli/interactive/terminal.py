"""The user's terminal, while a job's own is attached to it."""

import contextlib
import os
import termios
import tty
from collections.abc import Iterator


def window_size() -> tuple[int, int]:
    """Rows and columns."""
    size = os.get_terminal_size(0)
    return size.lines or 24, size.columns or 80


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    """Every key goes to the job, Ctrl-C too."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # it may have hung up
            termios.tcsetattr(0, termios.TCSADRAIN, before)
