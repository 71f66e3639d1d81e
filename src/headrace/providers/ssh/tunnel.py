"""Keeps one ssh session open to a host, and passes the connections of its agents to the manager.

All of a provider's tunnels run in one event loop, on a thread of their own.
"""

import asyncio
import hashlib
import shlex
import sys
import tempfile
import threading
from collections.abc import Coroutine, Sequence
from itertools import count
from typing import IO, Any, TypeVar

import msgspec

from headrace.config.providers import ProviderConfig
from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket
from headrace.providers.restarts import LONGEST_BACK_OFF_SECONDS
from headrace.providers.ssh import messages
from headrace.providers.ssh.session import Session
from headrace.system.daemon import python_command

# Nobody is there to answer a prompt. All else is left to the user's configuration.
_SSH = ("ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=15")
_START_SECONDS = 45.0
_STOP_SECONDS = 8.0
_FIRST_PAUSE_SECONDS = 0.5
_Result = TypeVar("_Result")


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="ssh", daemon=True).start()

    def wait(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


class Tunnel:
    def __init__(
        self,
        host: str,
        config: ProviderConfig,
        ticket: Ticket,
        listen: str,
        agent: dict[str, Any] | None = None,
    ) -> None:
        self.host = host
        self._config = config
        self._manager = "127.0.0.1" if ticket.anywhere else ticket.host, ticket.port
        instance = hashlib.sha256(ticket.manager_key.encode()).hexdigest()[:12]
        name = "-".join(filter(None, (instance, ticket.provider, host)))
        self._open = messages.Open(name, listen, ticket, agent)
        self.ready: messages.Ready | None = None  # while a session is up
        self.problem: str | None = None
        self._tried = asyncio.Event()
        self._session: Session | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._stopping = False
        self._numbers = count()
        self._answers: dict[int, asyncio.Future[messages.Ran]] = {}

    async def start(self) -> None:
        self._keeper = self._keeper or asyncio.create_task(self._keep())

    async def await_first_try(self) -> None:
        await self.start()
        await self._tried.wait()

    async def run(
        self, command: Sequence[str], stdin: str, variables: dict[str, str]
    ) -> messages.Ran:
        number = next(self._numbers)
        if not (self._session and self.ready):
            return messages.Ran(number, None, self._dropped)
        self._answers[number] = answer = asyncio.Future[messages.Ran]()
        self._session.send(messages.Run(number, list(command), stdin, variables))
        return await answer

    async def stop(self) -> None:
        self._stopping = True
        if self._keeper:
            if self._session:
                self._session.send(messages.Stop())
                await asyncio.wait([self._keeper], timeout=_STOP_SECONDS)
            self._keeper.cancel()
            await asyncio.wait([self._keeper])

    @property
    def _dropped(self) -> str:
        return f"the ssh session to {self.host} was cut off"

    async def _keep(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not self._stopping:
            try:
                with tempfile.TemporaryFile() as stderr:  # a ControlMaster would hold a pipe
                    await self._hold_session(stderr)
                pause, self.problem = _FIRST_PAUSE_SECONDS, self._dropped
            except (HeadraceError, OSError) as error:
                self.problem = f"ssh to {self.host} failed: {error}"
            self._tried.set()
            longest = self._config.seconds("back_off")
            if "Permission denied" in self.problem:  # sites ban an address that keeps on trying
                pause, longest = max(pause, longest), LONGEST_BACK_OFF_SECONDS
                self.problem += f"; make `ssh {self.host}` work without a prompt"
            await asyncio.sleep(0 if self._stopping else min(pause, longest))
            pause = min(2 * pause, longest)

    async def _hold_session(self, stderr: IO[bytes]) -> None:
        """Returns when it has ended. Raises HeadraceError if it never began."""
        pipe = asyncio.subprocess.PIPE
        try:
            ssh = await asyncio.create_subprocess_exec(
                *_SSH, self.host, "bash -ls", stdin=pipe, stdout=pipe, stderr=stderr
            )
        except OSError as error:
            raise HeadraceError(f"cannot run ssh: {error.strerror}") from None
        assert ssh.stdin and ssh.stdout
        try:
            ssh.stdin.write(self._script().encode())
            async with asyncio.timeout(_START_SECONDS):
                await _await_greeting(ssh.stdout)
            self._session = Session(ssh.stdout, ssh.stdin)
            self._session.send(self._open)
            while True:
                await self._take(self._session, await self._session.receive())
        except (EOFError, OSError, asyncio.LimitOverrunError, msgspec.DecodeError) as error:
            began, silent = bool(self.ready), isinstance(error, TimeoutError)
        finally:
            self._forget_session()
            try:
                await asyncio.wait_for(ssh.wait(), 1)  # for its last words
            except TimeoutError:
                ssh.kill()
        if not began:
            raise HeadraceError("it did not answer" if silent else _last_line(stderr) or "it ended")

    def _forget_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = self.ready = None
        while self._answers:
            number, answer = self._answers.popitem()
            answer.set_result(messages.Ran(number, None, self._dropped))

    async def _take(self, session: Session, message: messages.AnyMessage) -> None:
        if isinstance(message, messages.Connected):
            session.carry(message.stream, *await asyncio.open_connection(*self._manager))
        elif isinstance(message, messages.Ran):
            self._answers.pop(message.number).set_result(message)
        elif isinstance(message, messages.Trouble):
            self.problem = message.problem and f"on {self.host}, {message.problem}"
        elif isinstance(message, messages.Ready):
            self.ready, self.problem = message, None
            self._tried.set()

    def _script(self) -> str:
        """For the shell's stdin. It reads a group whole, and leaves the rest to the gateway."""
        python = self._config.python or sys.executable
        home, path = ('"$HOME"/', python[2:]) if python.startswith("~/") else ("", python)
        program = home + shlex.quote(path)
        _, *arguments = python_command(f"{__package__}.gateway")
        cure = f"{python} is no Python with Headrace there; set `python` to the path of one"
        lines = [
            "{ { :",
            *(self._config.setup if self._open.agent is not None else ()),
            "} </dev/null >&2",
            f"{program} {shlex.join(arguments)}",
            f"case $? in 1|2|126|127) echo {shlex.quote(cure)} >&2; esac",
            "exit; }\n",
        ]
        return "\n".join(lines)


async def _await_greeting(stdout: asyncio.StreamReader) -> None:
    while not (line := await stdout.readuntil()).startswith(messages.GREETING):
        pass
    if line.removeprefix(messages.GREETING).strip() != messages.PROTOCOL:
        raise HeadraceError("it has another version of Headrace; install this one there")


def _last_line(stderr: IO[bytes]) -> str:
    stderr.seek(0)
    return stderr.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
