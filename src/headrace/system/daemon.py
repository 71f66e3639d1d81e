"""Starts the manager and agents, and sets up what they have in common."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from headrace.system.limits import SHORTAGES, lift_daemons_limits

EXIT_DISK_FULL = os.EX_CANTCREAT  # of a daemon that cannot start, and cannot log why either
# Ends the HEADRACE_TAG of a manager that a job has brought back, and which is no part of that job.
REVIVED_MANAGER = "/.manager"


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs a module of this package."""
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    # The caller may have found the package by a path that the child would not search.
    paths, flags = [package_parent], "-P"
    if sys.flags.ignore_environment:  # as under the `flux` command
        paths, flags = list(filter(os.path.isabs, sys.path)), "-EP"
    # Imports leave little garbage, and looking for it often would take a tenth of their time.
    boot = (
        f"import gc, runpy, sys; gc.set_threshold(50_000); sys.path += {paths!a}; "
        f"runpy.run_module({module!a}, run_name='__main__', alter_sys=True)"
    )
    return [sys.executable, flags, "-X", "utf8", "-c", boot, *arguments]


def become_watchdog(ticket: bytes, options: Mapping[str, object]) -> NoReturn:
    """Turns this process into one that lends the node to the ticket's instance."""
    reader, writer = os.pipe()
    os.write(writer, ticket)
    os.close(writer)
    os.dup2(reader, 0)
    command = python_command("headrace.agent.watchdog", json.dumps(options))
    os.execv(command[0], command)


def spawn_daemon(
    module: str,
    arguments: Sequence[str],
    log_path: str,
    announces: bool = False,
    environment: dict[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Runs a module of this package, out of reach of the caller's terminal and pipes."""
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        return subprocess.Popen(
            python_command(module, *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if announces else subprocess.DEVNULL,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    finally:
        os.close(log)


def become_daemon(name: str) -> None:
    logging.basicConfig(
        format=f"%(asctime)s {name}[%(process)d] %(levelname)s %(message)s", level=logging.INFO
    )
    logging.raiseExceptions = False  # a full disk must not make logging fatal
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    lift_daemons_limits()
    with open("/proc/self/comm", "w") as title:
        title.write(name)


def is_alive(pid: int) -> bool:
    """A process that has ended is not, even if nobody has reaped it."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return not file.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError as error:
        return error.errno in SHORTAGES  # being unable to look is no sign of a death


def return_free_memory() -> None:
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)
