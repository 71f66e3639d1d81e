"""Which incarnation an agent is. A launch is valid for one incarnation only.

An agent that left in good order had nothing running and a whole spool, so the next one can carry
on as the same incarnation. After any other end, the next one is a new incarnation.
"""

import contextlib
import os

import msgspec

from headrace.system.statedir import write_atomically

_FILE_NAME = "identity.json"


class Identity(msgspec.Struct):
    incarnation: str
    welcomed: bool = False
    left_in_order: bool = False
    predecessor: str | None = None  # one that died, whose last reports are still to be delivered
    boot: str = ""
    spool_survived: bool = False  # the predecessor's spool was never at the mercy of a reboot

    def save(self, directory: str) -> None:
        write_atomically(os.path.join(directory, _FILE_NAME), msgspec.json.encode(self))


def assume_identity(directory: str) -> Identity:
    with open("/proc/sys/kernel/random/boot_id") as boot_id:
        identity = Identity(os.urandom(8).hex(), boot=boot_id.read().strip())
    with contextlib.suppress(OSError, msgspec.DecodeError):
        with open(os.path.join(directory, _FILE_NAME), "rb") as file:
            last = msgspec.json.decode(file.read(), type=Identity)
        if last.left_in_order:
            identity = msgspec.structs.replace(last, left_in_order=False, boot=identity.boot)
        else:
            identity.predecessor = last.predecessor or last.incarnation
            identity.spool_survived = last.boot == identity.boot and not last.predecessor
    identity.save(directory)
    for name in os.listdir(directory):
        owner, _, first = name.partition(".")
        if first.isdigit() and owner not in (identity.incarnation, identity.predecessor):
            os.unlink(os.path.join(directory, name))
    return identity


def forget_identity(directory: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(directory, _FILE_NAME))
