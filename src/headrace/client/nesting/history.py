"""The state that a nested instance leaves behind when its job ends."""

import os
from contextlib import suppress

from headrace.client.link.address import Address
from headrace.config.settings import NEST_END_FILE
from headrace.errors import UnreachableError
from headrace.formats.tree import Tree
from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir


def address_of_history(nest: Tree) -> Address:
    if not os.path.exists((state := StateDir(nest["state_dir"])).database):
        raise UnreachableError(f"its history is in {nest['state_dir']} on {nest['host']}")
    _note_end(state, nest["ended"])
    return Address(state=nest["state_dir"])


def _note_end(state: StateDir, ended: float | None) -> None:
    """Records when the job ended, so that a killed instance can end its own jobs at that time."""
    if ended and not os.path.exists(path := state.join(NEST_END_FILE)):
        with suppress(OSError):
            write_atomically(path, repr(ended).encode())
