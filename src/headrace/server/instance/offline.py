"""Work on a state directory that no manager has."""

import contextlib
import os
from collections.abc import Iterator

from headrace.errors import StateError
from headrace.server.instance.backup_drafts import remove_abandoned_drafts
from headrace.server.instance.ownership import refuse_if_owned_elsewhere
from headrace.store.recovery.findings import Findings
from headrace.store.recovery.repair import repair
from headrace.system.statedir import StateDir, try_lock

NEEDS_CHECK = "needs-check"  # a file that a manager leaves when it meets damage


class InUseError(StateError):
    pass


@contextlib.contextmanager
def stopped(state: StateDir) -> Iterator[int]:
    """Holds the state's lock, and so keeps a manager from starting."""
    state.read_owner()  # which refuses another user's
    if not any(map(os.path.exists, (state.database, state.manager_lock))):
        raise StateError(f"there is no state in {state.path}")
    if os.stat(state.path).st_uid != os.geteuid():  # who could not open the files that root made
        raise StateError(f"the state in {state.path} belongs to another user")
    lock = try_lock(state.manager_lock)
    try:
        refuse_if_owned_elsewhere(state, locked_out=lock is None)
        if lock is None:
            raise InUseError(f"the state in {state.path} is in use")
        yield lock
    finally:
        if lock is not None:
            os.close(lock)


def check(state: StateDir) -> Findings:
    """The caller holds the lock."""
    remove_abandoned_drafts(state)
    findings = repair(state.database)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(state.join(NEEDS_CHECK))
    return findings
