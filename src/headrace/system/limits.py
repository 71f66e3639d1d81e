"""This process's resource limits, by the names that jobspecs use, and its umask."""

import errno
import math
import os
import resource
from collections.abc import Iterable

from headrace.formats.rlimits import RLIMIT_NAMES

RLIMIT_NUMBERS: dict[str, int] = {
    name: getattr(resource, f"RLIMIT_{name.upper()}") for name in RLIMIT_NAMES
}

UNLIMITED = -1  # in a jobspec

# Of processes, memory or descriptors: what fails for want of them may succeed a little later.
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def soft_limits(names: Iterable[str]) -> dict[str, int]:
    limits = {name: resource.getrlimit(RLIMIT_NUMBERS[name])[0] for name in names}
    return {name: UNLIMITED if as_number(n) == math.inf else n for name, n in limits.items()}


def as_number(limit: int) -> float:
    """Python gives no limit as -1 or as a huge number, depending on its version."""
    return limit if 0 <= limit < 2**63 else math.inf


def current_umask() -> int:
    """Setting it is the only other way to learn it, which would disturb other threads."""
    status = os.open("/proc/self/status", os.O_RDONLY)
    try:
        found = os.read(status, 256).partition(b"\nUmask:")[2]
    finally:
        os.close(status)
    if found:
        return int(found.split()[0], 8)
    os.umask(umask := os.umask(0o077))  # before Linux 4.7
    return umask


def lift_daemons_limits() -> None:
    """Soft limits that suit a shell would in time stop a manager or an agent."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE):
        _, hard = resource.getrlimit(limit)
        resource.setrlimit(limit, (hard, hard))
