"""Starts a manager process."""

import json
import sys
from typing import Any

from headrace.errors import StateError, UnreachableError
from headrace.system.daemon import spawn_daemon
from headrace.system.statedir import StateDir

_TRIES = 5  # a manager that is killed as it starts is replaced like any other


def launch_manager(
    state: StateDir, reason: str, settings: dict[str, Any] | None = None
) -> str | None:
    """Returns its URI once it takes requests, or None if another manager holds the state.

    `reason` is start, demand or shutdown. `settings` are laid over the saved ones.
    """
    state.create()
    options = json.dumps({"state_dir": state.path, "reason": reason, "settings": settings})
    for _ in range(_TRIES):
        try:
            with spawn_daemon("headrace.server", [options], state.log, announces=True) as process:
                assert process.stdout
                line = process.stdout.readline()
        except OSError as error:
            raise StateError(f"cannot start a manager in {state.path}: {error.strerror}") from None
        if line:
            break
    else:
        raise UnreachableError(f"the manager stopped while it was starting; see {state.log}")
    outcome = json.loads(line)
    if "warning" in outcome:
        print(f"headrace: warning: {outcome['warning']}", file=sys.stderr, flush=True)
    if "error" in outcome:
        raise StateError(outcome["error"])
    uri: str | None = outcome.get("uri")
    return uri
