"""Writes a file whole or not at all."""

import contextlib
import os
import sys
from collections.abc import Callable

from headrace.errors import FormatError


def save(path: str, make: Callable[[], str]) -> None:
    """`-` is standard output. A bad path is refused before `make`, which may be slow, is called."""
    if path == "-":
        sys.stdout.buffer.write(make().encode())
        return
    given = os.path.expanduser(path)
    if not os.path.basename(given) or os.path.isdir(given):
        raise FormatError(f"cannot write {path!r}: name a file, not a directory")
    # A rename would replace a device or a pipe, and a link instead of its target.
    in_place = os.path.exists(given) and not os.path.isfile(given)
    target = os.path.realpath(given)
    draft = os.path.join(os.path.dirname(target), f".headrace-{os.urandom(6).hex()}")
    try:
        with open(given if in_place else draft, "wb" if in_place else "xb") as file:
            file.write(make().encode())
            if not in_place:
                with contextlib.suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, target)
    except OSError as error:
        if error.errno is None:  # a HeadraceError from `make`, and no failure to write
            raise
        raise FormatError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
