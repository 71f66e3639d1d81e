"""Starts a manager process."""

import json
import os
import shlex
import sys
from typing import Any

from headrace.errors import StateError, UnreachableError
from headrace.system.daemon import REVIVED_MANAGER, spawn_daemon
from headrace.system.statedir import StateDir

_TRIES = 5  # a manager that is killed as it starts is replaced like any other


class HeldElsewhereError(StateError):
    """A manager on another host does not answer, and may be starting, leaving or dead."""

    def __init__(self, message: str, patience_seconds: float) -> None:
        super().__init__(message)
        self.patience_seconds = patience_seconds


def launch_manager(
    state: StateDir, reason: str, settings: dict[str, Any] | None = None
) -> str | None:
    """Returns its URI once it takes requests, or None if another manager holds the state.

    `reason` is start, demand or shutdown. `settings` are laid over the saved ones.
    """
    state.create()
    if reason == "demand" and state.is_asked_for():
        return None
    options = json.dumps({"state_dir": state.path, "reason": reason, "settings": settings})
    environment = None if reason == "start" else _environment_of_successor(state)
    for _ in range(_TRIES):
        try:
            with spawn_daemon(
                "headrace.server", [options], state.log, announces=True, environment=environment
            ) as process:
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
        _warn(outcome["warning"])
    if outcome.get("patience") is not None:
        raise HeldElsewhereError(outcome["error"], outcome["patience"])
    if "error" in outcome:
        raise StateError(outcome["error"])
    uri: str | None = outcome.get("uri")
    if uri and reason == "demand":
        for host, other in state.others_at_work():
            _warn(
                f"you also have an instance on {host}, whose jobs this one does not show; "
                f"use it there, or set HEADRACE_STATE={shlex.quote(other.path)}"
            )
    return uri


def _environment_of_successor(state: StateDir) -> dict[str, str] | None:
    """With the tag of the job that brings it back, it would be suspended and ended with that."""
    if "HEADRACE_TAG" in os.environ and (last := state.read_owner()) and last.ended is None:
        tag = last.tag.removesuffix(REVIVED_MANAGER) + REVIVED_MANAGER
        return {**os.environ, "HEADRACE_TAG": tag}
    return None


def _warn(text: str) -> None:
    print(f"headrace: warning: {text}", file=sys.stderr, flush=True)
