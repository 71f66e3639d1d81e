"""This process's resource limits, by the names that jobspecs use."""

import errno
import resource
from collections.abc import Iterable

from headrace.formats.rlimits import RLIMIT_NAMES

RLIMIT_NUMBERS: dict[str, int] = {
    name: getattr(resource, f"RLIMIT_{name.upper()}") for name in RLIMIT_NAMES
}

# Of processes, memory or descriptors: what fails for want of them may succeed a little later.
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def soft_limits(names: Iterable[str]) -> dict[str, int]:
    """-1 is no limit."""
    return {name: max(-1, resource.getrlimit(RLIMIT_NUMBERS[name])[0]) for name in names}


def allow_many_descriptors() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
