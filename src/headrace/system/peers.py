"""Who is at the other end of a Unix socket, as the kernel tells it."""

import socket
import struct

_CREDENTIALS = struct.Struct("iII")  # pid, user, group


def peer_userid(connection: socket.socket) -> int:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(peer)[1])
