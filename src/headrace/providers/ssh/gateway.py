"""The far end of an ssh session. It stands in for the manager there, and runs commands for it.

Agents connect to its port, and it passes their bytes on unread. It ends with its session. They
do not: the next gateway listens on the same port, and they reconnect as after any outage.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from typing import Any

import msgspec

from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket, reach_at
from headrace.providers.site import run_command
from headrace.providers.ssh import messages
from headrace.providers.ssh.session import Session
from headrace.system.daemon import python_command
from headrace.system.statedir import StateDir, is_locked, try_lock

_CHECK_SECONDS = 2.0
_EXIT_SECONDS = 3.0  # for a process that has been told to go


class Gateway:
    def __init__(self, session: Session, request: messages.Open) -> None:
        self._session = session
        self._request = request
        self._directory = os.path.join(StateDir.home(), "remote", request.name)
        os.makedirs(self._directory, mode=0o700, exist_ok=True)
        own = os.path.join(self._directory, socket.gethostname())  # homes are often shared
        self._lock, self._agent_lock, self._log = (own + e for e in (".lock", ".agent", ".log"))
        self._streams = count()
        self._stopping = False

    async def serve(self) -> None:
        ticket = await self._listen()
        self._session.send(messages.Ready(ticket, sys.executable, os.geteuid(), self._directory))
        if self._request.agent is not None:
            self._session.spawn(self._keep_agent(ticket, self._request.agent))
        while not isinstance(message := await self._session.receive(), messages.Stop):
            if isinstance(message, messages.Run):
                self._session.spawn(self._run(message))
        self._stopping = True
        self._session.spawn(self._pass_on_the_rest())
        await asyncio.to_thread(_await_unlocked, self._agent_lock)  # it has been dismissed
        _end_holder(self._agent_lock)

    async def _pass_on_the_rest(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                await self._session.receive()

    async def _listen(self) -> Ticket:
        """Takes the port of an earlier gateway, which may not know yet that it is cut off."""
        _end_holder(self._lock)
        if (lock := try_lock(self._lock)) is None:
            raise HeadraceError(f"an earlier gateway still holds {self._lock}")
        last_port = int(os.read(lock, 64)[20:] or 0)
        host, _, port = self._request.listen.partition(":")
        ticket = reach_at(self._request.ticket, host)
        interface = "0.0.0.0" if ticket.anywhere else host
        try:
            listener = socket.create_server((interface, int(port or last_port)))
        except OSError:
            if port:
                raise
            listener = socket.create_server((interface, 0))
        ticket.port = listener.getsockname()[1]
        if ticket.port != last_port:
            _end_holder(self._agent_lock)  # it would never find us
        os.pwrite(lock, b"%-20d%-20d" % (os.getpid(), ticket.port), 0)
        await asyncio.start_server(self._accept, sock=listener, backlog=1024)
        return ticket

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stream = next(self._streams)
        self._session.send(messages.Connected(stream))
        self._session.carry(stream, reader, writer)

    async def _run(self, request: messages.Run) -> None:
        environment = os.environ | request.variables
        try:
            done = await asyncio.to_thread(run_command, request.command, request.stdin, environment)
        except HeadraceError as error:
            self._session.send(messages.Ran(request.number, None, str(error)))
        else:
            self._session.send(messages.Ran(request.number, done))

    async def _keep_agent(self, ticket: Ticket, options: dict[str, Any]) -> None:
        watchdog = None
        while not self._stopping:
            problem = f"its agent failed; see {self._log}" if watchdog and watchdog.poll() else None
            try:
                watchdog = self._start_watchdog(ticket, options) or watchdog
            except OSError as error:
                problem = f"cannot start an agent: {error.strerror}"
            self._session.send(messages.Trouble(problem))
            await asyncio.sleep(_CHECK_SECONDS)

    def _start_watchdog(
        self, ticket: Ticket, options: dict[str, Any]
    ) -> "subprocess.Popen[bytes] | None":
        """None if one runs. It holds a lock, so that a later gateway can tell."""
        if (lock := try_lock(self._agent_lock)) is None:
            return None
        # Other nodes reach this one where ssh did, and not on its route to the gateway.
        reached_at = os.environ.get("SSH_CONNECTION", "").split()[2:3]
        address = next((each for each in reached_at if ":" not in each), socket.gethostname())
        arguments = json.dumps(options | {"address": address})
        with open(lock, "wb") as record, open(self._log, "ab") as log:
            watchdog = subprocess.Popen(
                python_command("headrace.agent.watchdog", arguments),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd="/",
                pass_fds=[lock],
                start_new_session=True,
            )
            record.write(b"%-20d" % watchdog.pid)
        assert watchdog.stdin
        with watchdog.stdin as stdin:
            stdin.write(msgspec.json.encode(ticket))
        return watchdog


def _end_holder(lock: str) -> None:
    if is_locked(lock):
        with contextlib.suppress(ProcessLookupError, ValueError), open(lock, "rb") as file:
            os.kill(int(file.read(20)), signal.SIGTERM)
        _await_unlocked(lock)


def _await_unlocked(lock: str) -> None:
    give_up = time.monotonic() + _EXIT_SECONDS
    while is_locked(lock) and time.monotonic() < give_up:
        time.sleep(0.05)


async def main() -> None:
    os.write(1, b"\n" + messages.GREETING + messages.PROTOCOL + b"\n")
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    output = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    session, code = Session(reader, asyncio.StreamWriter(*output, None, loop)), 0
    try:
        request = await session.receive()
        assert isinstance(request, messages.Open)
        await Gateway(session, request).serve()
    except (EOFError, TimeoutError):
        pass
    except (HeadraceError, OSError) as error:
        code = os.EX_OSERR  # not 1, which is Python's for a module that it cannot find
        os.write(2, f"headrace: {error}\n".encode())
    os._exit(code)  # without waiting for a command that hangs


asyncio.run(main())
