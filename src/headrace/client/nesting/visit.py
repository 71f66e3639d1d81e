"""Lets root read the history of a guest's nested instance, through a process of the guest's own.

That state, with its settings, is the guest's to change, so no manager may open it as root. This
module runs as the guest: it starts the manager, and passes on the bytes of root's connections.
"""

import contextlib
import json
import os
import pwd
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator

from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.client.nesting.history import address_of_history
from headrace.errors import HeadraceError, UnreachableError
from headrace.formats.text import printable
from headrace.formats.tree import Tree
from headrace.system.daemon import python_command
from headrace.system.statedir import URI_SCHEME, socket_parent, socket_path

_READY = "ready"


@contextlib.contextmanager
def visit(nest: Tree) -> Iterator[Address]:
    try:
        user = pwd.getpwuid(nest["userid"])
    except KeyError:
        raise UnreachableError(f"its user, {nest['userid']}, has no account here") from None
    with (
        tempfile.TemporaryDirectory(prefix="headrace-", dir=socket_parent()) as directory,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(socket_path(directory))
        listener.listen()
        with _start_as(user, nest, listener) as process:
            assert process.stdout
            if (answer := process.stdout.readline(2000).strip()) != _READY:
                raise UnreachableError(printable(answer) or "its history cannot be opened")
            listener.close()
            yield Address(URI_SCHEME + socket_path(directory))


def _start_as(
    user: pwd.struct_passwd, nest: Tree, listener: socket.socket
) -> "subprocess.Popen[str]":
    """It gets nothing of root's: no variable, no directory, and no terminal."""
    place = {key: nest[key] for key in ("state_dir", "host", "ended")}
    try:
        return subprocess.Popen(
            python_command(__name__, json.dumps(place), str(listener.fileno())),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            errors="replace",
            pass_fds=[listener.fileno()],
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
            env={"HOME": user.pw_dir, "PATH": os.defpath},
            cwd="/",
            start_new_session=True,
        )
    except PermissionError:
        raise UnreachableError(
            f"its history is opened as {user.pw_name}, who may not run {sys.executable}"
        ) from None


def _accept(listener: socket.socket, address: Address) -> None:
    while True:
        client, _ = listener.accept()
        with contextlib.suppress(HeadraceError), contextlib.closing(Connection(address)) as probe:
            probe.open()  # starts a manager, if the last has left
            if manager := address.dial():
                for ends in (client, manager), (manager, client):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()
                continue
        os._exit(1)  # so that the client fails, and does not try for ever


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def main() -> None:
    nest, listener = json.loads(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    try:
        address = address_of_history(nest)
        with contextlib.closing(Connection(address)) as probe:
            probe.open()
    except HeadraceError as error:
        print(error)
        return
    threading.Thread(target=_accept, args=(listener, address), daemon=True).start()
    print(_READY, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
