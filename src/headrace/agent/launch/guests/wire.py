"""Requests to a launcher, and its answers. Each connection has a thread there to itself.

A request is pickled. An answer never is, since it comes from a process with a guest's rights.
"""

import ctypes
import os
import socket
import struct
from array import array
from collections.abc import Sequence

START, QUESTION = range(2)  # the kinds of request. An empty answer declines either.
NUMBER = struct.Struct("i")  # the thread's id as a greeting, and a task's pid as an answer

# The C library's `waitid` leaves out the usage, so a launcher needs the system call's number.
_WAITID_NUMBERS = {"x86_64": 247, "aarch64": 95, "riscv64": 95, "ppc64le": 272, "s390x": 281}
WAITID = _WAITID_NUMBERS.get(os.uname().machine) if ctypes.sizeof(ctypes.c_long) == 8 else None

_LENGTH = struct.Struct("q")
_RIGHTS_BYTES = socket.CMSG_SPACE(4 * 8)
_FIRST_BYTES = 4096
_CLOEXEC, _TRUNCATED = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_CTRUNC)  # enums are slow


def send(connection: socket.socket, body: bytes, descriptors: Sequence[int] = ()) -> None:
    message = _LENGTH.pack(len(body)) + body
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))]
    if (sent := connection.sendmsg([message], rights if descriptors else ())) < len(message):
        connection.sendall(message[sent:])


def receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    """The body is empty if there was no room for the descriptors. Only one may be under way."""
    message, rights, flags, _ = connection.recvmsg(_FIRST_BYTES, _RIGHTS_BYTES, _CLOEXEC)
    descriptors = list(array("i", rights[0][2])) if rights else []
    if not message:
        raise ConnectionResetError
    body, length = message[_LENGTH.size :], _LENGTH.unpack_from(message)[0]
    while len(body) < length:
        if not (more := connection.recv(length - len(body), socket.MSG_WAITALL)):
            for fd in descriptors:
                os.close(fd)
            raise ConnectionResetError
        body += more
    return b"" if flags & _TRUNCATED else body, descriptors
