"""What a manager does about a damaged database.

Before it loads anything, it inspects the files and repairs what that shows. If it meets damage
later, it leaves a marker file and exits as in a crash. Jobs run on, and the next command starts a
manager that repairs the database.
"""

import contextlib
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable
from typing import Any

from headrace.errors import StateError, UnreachableError
from headrace.server.instance.backup_drafts import remove_abandoned_drafts
from headrace.server.instance.offline import NEEDS_CHECK, check
from headrace.server.instance.ownership import Ownership, Reason
from headrace.server.manager import Manager
from headrace.store.database import is_damage
from headrace.store.recovery.inspection import inspect
from headrace.store.recovery.repair import REPORT, finish_replacing
from headrace.system.statedir import StateDir

_NO_SIGN_OF_DAMAGE = (StateError, UnreachableError, OSError, sqlite3.OperationalError, MemoryError)

log = logging.getLogger(__name__)


def run_manager(
    state: StateDir,
    lock: int,
    reason: Reason,
    changes: dict[str, Any] | None,
    announce: Callable[..., None],
) -> None:
    finish_replacing(state.database)
    seen = inspect(state.database)  # first, since the settings of a newer format may be strange too
    ownership, ready = Ownership(state, lock, reason, changes), False
    remove_abandoned_drafts(state)
    checked = bool(seen.damage or seen.suspect or os.path.exists(state.join(NEEDS_CHECK)))
    warning = _repair(state) if checked and seen.version else {}

    def announce_ready(**outcome: object) -> None:
        nonlocal ready
        ready = True
        announce(**outcome, **warning)

    try:
        Manager(ownership, announce_ready).run()
    except Exception as error:
        # Stored JSON that makes no sense can fail a load in any way.
        if not (is_damage(error) or not (ready or isinstance(error, _NO_SIGN_OF_DAMAGE))):
            raise
        _remove_unrecorded_runtime_dir(ownership)
        if checked and not ready:  # or one manager would follow another for ever
            log.error("the state cannot be loaded", exc_info=error)
            raise StateError(
                f"the state in {state.path} cannot be loaded ({error!r}), though a check finds "
                f"nothing more to repair; see {state.log}"
            ) from None
        log.error("leaving, for the next manager to check the database: %r", error)
        os.close(os.open(state.join(NEEDS_CHECK), os.O_WRONLY | os.O_CREAT, 0o600))
        announce(busy=True)  # makes the command start another manager


def _repair(state: StateDir) -> dict[str, str]:
    with contextlib.closing(check(state)) as findings:
        for finding in findings.first:
            log.warning("%s", finding)
    if not findings.counts:
        return {}
    details = os.path.join(findings.kept_in, REPORT) if findings.kept_in else state.log
    outcome = findings.tally() if findings.has_losses else "no job was lost"
    return {"warning": f"the state was damaged and has been repaired ({outcome}); see {details}"}


def _remove_unrecorded_runtime_dir(ownership: Ownership) -> None:
    owner = ownership.state.read_owner()
    if ownership.runtime_dir and not (owner and owner.runtime_dir == ownership.runtime_dir):
        shutil.rmtree(ownership.runtime_dir, ignore_errors=True)
