"""What an agent and a warm interpreter say to each other, on a socket that keeps messages apart.

The two may be different versions of Headrace, in different Pythons. So this never changes: another
exchange would need another name in `entry.py`.

The agent sends a `Fork`, with the task's three streams and a socket. On that socket the child says
its pid once it is set up, and it makes the call only if that is heard. The interpreter sends an
`EXIT` for each child that it has reaped, and a `HEARTBEAT` each second.
"""

import struct
from typing import NamedTuple

PROGRAM = "interpreter"  # in `entry.py`
CALL_VARIABLE = "HEADRACE_CALL"  # a call that is small enough to travel as its job's last argument
MOST_FORK_BYTES = 2**16
CHANNEL_FD = 3
IDLE_SECONDS = 30  # after which an interpreter leaves

PID = struct.Struct("i")
EXIT = struct.Struct("iiddq")  # pid, wait status, user and system seconds, and peak memory in KiB
HEARTBEAT = b"."
HEARTBEAT_SECONDS = 1.0


class Fork(NamedTuple):
    directory: bytes
    cgroup: bytes  # the path of its cgroup.procs, or empty
    cpus: list[int]
    variables: list[bytes]  # NAME=VALUE, besides those that the interpreter has

    def encode(self) -> bytes:
        cpus = ",".join(map(str, self.cpus)).encode()
        return b"\0".join([self.directory, self.cgroup, cpus, *self.variables])

    @classmethod
    def decode(cls, message: bytes) -> "Fork":
        directory, cgroup, cpus, *variables = message.split(b"\0")
        return cls(directory, cgroup, list(map(int, cpus.split(b","))), variables)
