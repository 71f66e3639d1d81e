"""Replaces the manager of a multi-user instance when it dies.

The next command does that for any other instance, but a guest's command cannot start a process
as root. So such a manager keeps a small child, which runs this module and waits for its death.
"""

import json
import logging
import os
import subprocess
import sys
import time

from headrace.system.daemon import become_daemon, spawn_daemon
from headrace.system.statedir import StateDir

_POLL_SECONDS = 0.2
_LEAST_SECONDS = 2.0  # from one start to the next, or a manager that cannot run would take a core
_PAUSES_SECONDS = (1, 2, 4, 8, 15, 30, *[60] * 60)  # after starts that fail, as on a full disk

log = logging.getLogger(__name__)


class Reviver:
    """The manager's handle on that child."""

    def __init__(self, state: StateDir) -> None:
        self._state = state
        self._child: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> None:
        if self._child is None or self._child.poll() is not None:
            arguments = [self._state.path, str(os.getpid())]
            try:
                self._child = spawn_daemon(__name__, arguments, self._state.log)
            except OSError as error:  # the next call tries again
                log.warning("cannot start the process that would replace this one: %s", error)

    def stop(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()


def _await_death(manager: int) -> None:
    earliest = time.monotonic() + _LEAST_SECONDS
    while os.getppid() == manager or time.monotonic() < earliest:
        time.sleep(_POLL_SECONDS)


def _start_manager(state: StateDir) -> bool:
    """Runs the manager's module as a command would. Returns whether one is ready."""
    options = json.dumps({"state_dir": state.path, "reason": "demand", "settings": None})
    try:
        with spawn_daemon("headrace.server", [options], state.log, announces=True) as process:
            assert process.stdout
            outcome = json.loads(process.stdout.readline() or "{}")
    except OSError as error:
        outcome = {"error": str(error)}
    if problem := outcome.get("error") or outcome.get("warning"):
        log.warning("%s", problem)
    return "uri" in outcome


def main() -> None:
    become_daemon("headrace-revive")
    state, manager = StateDir(sys.argv[1]), int(sys.argv[2])
    _await_death(manager)
    for pause in _PAUSES_SECONDS:
        owner = state.read_owner()
        if owner is None or owner.ended or owner.pid != manager:  # it left, or has been replaced
            return
        log.warning("the manager (pid %d) has died; starting another", manager)
        if _start_manager(state):
            return
        time.sleep(pause)


if __name__ == "__main__":
    main()
