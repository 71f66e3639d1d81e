"""Where an instance is, and how to get a socket to its manager, starting one if need be."""

import os
import socket
from typing import TYPE_CHECKING

from headrace.errors import UnreachableError
from headrace.system.peers import peer_userid
from headrace.system.statedir import (
    URI_SCHEME,
    StateDir,
    is_private_dir,
    serves_guests,
    socket_path,
    state_link,
)

if TYPE_CHECKING:
    from headrace.client.link.tunnel import Tunnel

PathLike = str | os.PathLike[str]


class Address:
    def __init__(self, uri: str | None = None, state: PathLike | None = None) -> None:
        """With neither: `$HEADRACE_URI`, else `$HEADRACE_STATE`, else the user's default."""
        if uri is None and state is None:
            uri = os.environ.get("HEADRACE_URI") or None
        if uri is not None and not uri.startswith(URI_SCHEME + "/"):
            raise UnreachableError(f"{uri!r} is not a Headrace URI, which begins with local:///")
        self.uri = uri
        self._tunnel: Tunnel | None = None
        self._state = StateDir(state) if state is not None else None if uri else StateDir.default()

    def state_dir(self) -> StateDir:
        """The state from which a manager can be started."""
        if self._state:
            return self._state
        # Beside the socket lies a link to the state. It outlives its manager only in a crash.
        runtime_dir = _runtime_dir(self._socket_path() or "")
        link = state_link(runtime_dir)
        if (
            is_private_dir(runtime_dir, searchable=True)
            and os.path.islink(link)
            and os.path.isdir(link)
        ):
            return StateDir(os.readlink(link))
        if self.is_guest():
            raise UnreachableError(
                f"the manager at {self.uri} has died and has not come back; your jobs are kept, "
                "and any command of root's on that instance starts it again"
            )
        inherited = self.uri == os.environ.get("HEADRACE_URI")
        advice = "; unset HEADRACE_URI to use your default instance" if inherited else ""
        raise UnreachableError(f"no instance answers at {self.uri}{advice}")

    def is_guest(self) -> bool:
        """Whether this is root's multi-user instance, whose manager only root can start."""
        path = self.uri and self.uri.removeprefix(URI_SCHEME)
        return bool(path and os.geteuid() and serves_guests(_runtime_dir(path)))

    def dial(self) -> socket.socket | None:
        """A socket to the running manager, or None if there is none."""
        path = self._socket_path()
        if path is None:
            return None
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
            if peer_userid(connection) not in (os.geteuid(), 0):  # root's may serve several users
                raise PermissionError
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError) and self.uri and not self.is_guest():
                raise UnreachableError(f"the instance at {self.uri} is another user's") from None
            return None
        return connection

    def close(self) -> None:
        """Lets go of the way to another host, which `dial` opens again if need be."""
        if self._tunnel:
            self._tunnel.close()

    def _socket_path(self) -> str | None:
        if self.uri:
            return self.uri.removeprefix(URI_SCHEME)
        owner = self.state_dir().read_owner()
        if owner and owner.host == os.uname().nodename:
            return socket_path(owner.runtime_dir)
        return self._tunnel_path() if owner and owner.ended is None else None

    def _tunnel_path(self) -> str | None:
        """To a manager on another host. Whoever can read its ticket is its owner."""
        from headrace.client.link.tunnel import Tunnel  # slow to import, and seldom needed

        try:
            with open(self.state_dir().ticket, "rb") as file:
                ticket = file.read()
        except OSError:
            return None
        self._tunnel = self._tunnel or Tunnel()
        uri = self._tunnel.open(ticket)
        return uri and uri.removeprefix(URI_SCHEME)


def _runtime_dir(socket_path: str) -> str:
    """A batch script knows its instance by a link to the socket."""
    return os.path.dirname(os.path.realpath(socket_path)) if socket_path else ""
