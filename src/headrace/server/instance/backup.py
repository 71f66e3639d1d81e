"""Writes a backup, and lets a manager take one over.

A backup is a state directory that was shut down. It has nothing that leads to the original's
processes or machines: no spool, keys, socket or Slurm job name. So both can run side by side.
"""

import contextlib
import json
import os
import shlex
import sqlite3
import time
from contextlib import closing

from headrace.config.settings import NEST_END_FILE
from headrace.errors import RefusedError, StateError
from headrace.providers.slurm.surroundings import copy_surroundings
from headrace.server.engine import Engine
from headrace.server.instance.backup_drafts import draft_for, remove_abandoned_drafts
from headrace.server.instance.offline import stopped
from headrace.store.database import connect
from headrace.store.recovery.inspection import connect_read_only, inspect
from headrace.system.files import sync, write_atomically
from headrace.system.statedir import Owner, StateDir, nests_of

_TAKEN_AT = "backup_taken_at"  # in `meta`, until a manager has taken the copy over
_STEP_PAGES = 2000


def write_backup(
    source: sqlite3.Connection, state: StateDir, destination: str, nested: bool = False
) -> list[tuple[str, str]]:
    """The directory appears only when it is whole and on disk.

    Returns the nested instances that it could not open, each with where its copy belongs.
    """
    _check_destination(state, destination)
    try:
        with draft_for(state, destination) as draft:
            copy = StateDir(draft)
            _copy_database(source, state, copy)
            _copy_settings(state, copy, nested)
            left_out = _copy_nests(state, copy)
            sync(draft)
            os.rename(draft, destination)
        sync(os.path.dirname(destination))
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StateError(f"cannot back up to {destination}: {cause}") from None
    return [(os.path.join(state.path, n), os.path.join(destination, n)) for n in left_out]


def back_up_stopped(
    state: StateDir, destination: str, nested: bool = False
) -> list[tuple[str, str]]:
    """The same, with no manager. It changes nothing of the state, not even an older format."""
    with stopped(state):
        remove_abandoned_drafts(state)
        seen = inspect(state.database)
        if seen.damage:
            raise StateError(f"{state.path}: {seen.damage}; run {state.command('check')} first")
        if not seen.version:
            raise StateError(f"there is no state in {state.path}")
        with closing(connect_read_only(state.database, seen.wal)) as source:
            source.execute("BEGIN")
            return write_backup(source, state, destination, nested)


def take_over_backup(engine: Engine) -> None:
    """If the state is a backup, counts its nodes as lost: they belong to the original."""
    if (taken_at := engine.database.meta(_TAKEN_AT)) is None:
        return
    core, database = engine.core, engine.database
    core.begin(taken_at)  # so that no usage is charged after that time
    core.nodes.lose_all("the state was restored from a backup")
    for (job_id,) in database.read("SELECT job FROM nests").fetchall():
        nest = engine.store.nests.find(job_id) or {}
        nest["state_dir"] = os.path.join(os.path.dirname(database.path), nest["state_dir"])
        engine.store.nests.save(job_id, nest)
    database.write("DELETE FROM meta WHERE key = ?", (_TAKEN_AT,))
    core.begin(time.time())


def _check_destination(state: StateDir, destination: str) -> None:
    if "\0" in destination or not os.path.isabs(destination):
        raise RefusedError("malformed request: the destination must be an absolute path")
    if (os.path.realpath(destination) + os.sep).startswith(os.path.realpath(state.path) + os.sep):
        raise RefusedError(f"{destination} is within the state directory; name one outside it")
    if os.path.lexists(destination):
        raise RefusedError(f"{destination} exists; name a new directory for the backup")


def _copy_database(source: sqlite3.Connection, state: StateDir, copy: StateDir) -> None:
    fd = os.open(copy.database, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)
    try:
        with closing(connect(copy.database)) as target:
            target.execute("PRAGMA journal_mode = OFF")
            # The first read fixes the snapshot. Without one, each commit would restart the copy.
            source.execute("SELECT count(*) FROM meta").fetchall()
            taken_at = time.time()
            # A little at a time, since one large sync would hold up the manager's own.
            source.backup(target, pages=_STEP_PAGES, progress=lambda *_: os.fdatasync(fd))
        with closing(connect(copy.database)) as target:
            if not _is_whole(target):
                raise StateError(
                    f"the database in {state.path} is damaged; stop the instance, and run "
                    f"`headrace check` first, with --state {shlex.quote(state.path)}"
                )
            target.execute("PRAGMA secure_delete = ON")
            target.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", (_TAKEN_AT, taken_at))
            _detach_nests(target)
        os.fsync(fd)
    finally:
        os.close(fd)


def _is_whole(connection: sqlite3.Connection) -> bool:
    with contextlib.suppress(sqlite3.DatabaseError):
        return bool(connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
    return False


def _detach_nests(target: sqlite3.Connection) -> None:
    """Gives each nested instance a path relative to the backup, and removes its key."""
    if not target.execute("SELECT 1 FROM sqlite_master WHERE name = 'nests'").fetchone():
        return
    target.execute("BEGIN")
    for job_id, body in target.execute("SELECT job, body FROM nests").fetchall():
        nest = json.loads(body)
        place = os.path.join(nests_of(""), os.path.basename(str(nest.get("state_dir"))))
        nest |= {"state_dir": place, "uri": None, "ticket": None, "ready": False}
        sql = "UPDATE nests SET body = ? WHERE job = ?"
        target.execute(sql, (json.dumps(nest).encode(), job_id))
    target.execute("COMMIT")


def _copy_settings(state: StateDir, copy: StateDir, nested: bool) -> None:
    with contextlib.suppress(FileNotFoundError), open(state.settings, "rb") as file:
        try:
            settings = dict(json.load(file))
        except (ValueError, TypeError) as error:
            raise StateError(f"{state.settings}: {error}; correct or remove it") from None
        # These tie an instance to a process or a job, and the copy would go when that does.
        for key in ("parent-pid", "temporary", *(() if nested else ("nest",))):
            settings.pop(key, None)
        write_atomically(copy.settings, json.dumps(settings, indent=2).encode())
    copy_surroundings(state, copy)
    if nested:
        with contextlib.suppress(FileNotFoundError), open(state.join(NEST_END_FILE), "rb") as file:
            write_atomically(copy.join(NEST_END_FILE), file.read())
    # Mark it as shut down, so that reading the backup starts no job, and name no socket.
    copy.write_owner(Owner(os.uname().nodename, 0, os.devnull, ended="shutdown"))


def _copy_nests(state: StateDir, copy: StateDir) -> list[str]:
    """Returns those that are left out, as relative paths."""
    left_out = []
    directory = nests_of(state.path)
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
        place = os.path.join(nests_of(""), name)
        inner = StateDir(state.join(place))
        try:
            # Until it has an owner its first manager is starting, and must find the lock free.
            if inner.read_owner():
                deeper = back_up_stopped(inner, copy.join(place), nested=True)
                left_out += [os.path.relpath(path, state.path) for path, _ in deeper]
        except StateError:
            left_out.append(place)
    return left_out
