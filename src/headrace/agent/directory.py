"""The directory in which a watchdog's agents keep their spool and their sockets.

A node of an allocation has the same one, and the same name as a member, whichever watchdog runs. So
a provider may start another at any time: it leaves at once if one is there, and otherwise its agent
takes the node's rank and cleans up after the last.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from headrace.config.settings import PARENT_GROUP
from headrace.errors import StateError
from headrace.formats.allocation_id import qualified
from headrace.protocol.ticket import Ticket
from headrace.system.statedir import StateDir, is_locked, is_private_dir, socket_parent, try_lock


@contextlib.contextmanager
def node_directory(ticket: Ticket, options: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
    """Gives the agent's options with the directory in them, or None if the node has a watchdog."""
    if options.get("group", PARENT_GROUP) == PARENT_GROUP:
        with tempfile.TemporaryDirectory(prefix="headrace-", dir=socket_parent()) as path:
            yield {"member": os.urandom(8).hex()} | options | _within(path)
        return
    member = f"{qualified(ticket.provider, options['group'])}@{options['host']}"
    digest = hashlib.sha256((ticket.secret_key + member).encode()).hexdigest()
    path = os.path.join(socket_parent(), f"headrace-{digest[:8]}")
    os.makedirs(path, mode=0o700, exist_ok=True)
    if not is_private_dir(path, searchable=True):
        raise StateError(
            f"{path} is shared or belongs to another user; set TMPDIR to another place"
        )
    if try_lock(os.path.join(path, "watchdog.lock")) is None:
        yield None
        return
    try:
        _await_orphan(StateDir(path).agent_lock(options["rank"]))
        yield options | {"member": member} | _within(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _within(path: str) -> dict[str, str]:
    return {"state_dir": path, "runtime_dir": path}


def _await_orphan(lock: str) -> None:
    """An agent may outlive its watchdog, and serves the node for as long as it does."""
    while os.path.exists(lock) and is_locked(lock):
        time.sleep(0.5)
