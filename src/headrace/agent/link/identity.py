"""Which incarnation an agent is. A launch is valid for one incarnation only.

An agent that left in good order had nothing running and a whole spool, so the next one can carry
on as the same incarnation. After any other end, the next one is a new incarnation.
"""

import contextlib
import logging
import os

import msgspec

from headrace.agent.link.spool import (
    DAMAGED,
    Spool,
    add_end_mark,
    begin_spool,
    damaged_files,
    files_in,
    files_without_end_mark,
)
from headrace.system.files import write_atomically

_FILE_NAME = "identity.json"

log = logging.getLogger(__name__)


class Identity(msgspec.Struct):
    incarnation: str
    welcomed: bool = False
    left_in_order: bool = False
    predecessor: str | None = None  # one that died, whose last reports are still to be delivered
    boot: str = ""
    spool_survived: bool = False  # no reboot can have cost the predecessor's spool a write
    end_marks: bool = False  # whether the spool's files are sure to have been written with them

    def save(self, directory: str) -> None:
        write_atomically(os.path.join(directory, _FILE_NAME), msgspec.json.encode(self))


def assume_identity(directory: str) -> Identity:
    with open("/proc/sys/kernel/random/boot_id") as boot_id:
        identity = Identity(os.urandom(8).hex(), boot=boot_id.read().strip(), end_marks=True)
    last = _last_identity(directory)
    for path in _early_files(directory):
        add_end_mark(path)
        if last:  # nothing shows that it is whole, as after a reboot
            last.boot, last.left_in_order = "", False
    # If a report were missing from the spool, a repeated launch could be run a second time.
    carries_on = last and last.left_in_order and Spool(directory, last.incarnation).whole
    if last:
        survived = last.boot == identity.boot and (last.spool_survived or not last.predecessor)
        if carries_on:
            identity = msgspec.structs.replace(
                last, left_in_order=False, boot=identity.boot, end_marks=True
            )
        else:
            identity.predecessor = last.predecessor or last.incarnation
        identity.spool_survived = survived
    identity.save(directory)
    for owner, _, path in files_in(directory):
        if owner not in (identity.incarnation, identity.predecessor) and not path.endswith(DAMAGED):
            os.unlink(path)
    if not carries_on:
        begin_spool(directory, identity.incarnation)
    return identity


def damage_in(directory: str) -> list[str]:
    """The spool's files that the next agent will set aside. This changes nothing."""
    early = _early_files(directory)
    return [path for path in damaged_files(directory) if path not in early]


def _early_files(directory: str) -> list[str]:
    with (
        contextlib.suppress(OSError, ValueError, msgspec.DecodeError),
        open(os.path.join(directory, _FILE_NAME), "rb") as file,
    ):
        if not msgspec.json.decode(file.read(), type=Identity).end_marks:
            return files_without_end_mark(directory)
    return []


def _last_identity(directory: str) -> Identity | None:
    path = os.path.join(directory, _FILE_NAME)
    try:
        with open(path, "rb") as file:
            last: Identity | None = msgspec.json.decode(file.read(), type=Identity | None)
            return last
    except FileNotFoundError:
        pass
    except (msgspec.DecodeError, UnicodeError):
        os.replace(path, path + DAMAGED)
        log.error("the spool is damaged: %s cannot be read, and is kept", path + DAMAGED)
    # The spool's file names give the incarnation. Of two, the larger file is the one with reports.
    sizes = {
        owner: os.path.getsize(path)
        for owner, _, path in files_in(directory)
        if not path.endswith(DAMAGED)
    }
    return Identity(max(sizes, key=sizes.__getitem__)) if sizes else None


def forget_identity(directory: str) -> None:
    """The file stays, so that the next agent needs no disk space to start."""
    with contextlib.suppress(OSError):
        write_atomically(os.path.join(directory, _FILE_NAME), b"null")
