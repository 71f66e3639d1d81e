"""One connection to the manager, which outlives any one manager process."""

import json
import socket
import time
from typing import TYPE_CHECKING, Any, cast

from headrace import errors
from headrace.client.link.address import Address
from headrace.errors import FormatError, RefusedError, StateError, UnreachableError
from headrace.protocol.frames import CLIENT_PROTOCOL, HEADER, check_request_size, frame
from headrace.protocol.requests import (
    DescribeQueues,
    Drain,
    Hello,
    Reply,
    Request,
    SetQueues,
    Shutdown,
)

if TYPE_CHECKING:
    from headrace.protocol import replies

_CONNECT_SECONDS = 120.0
# These never change, so that a manager of another version can be emptied and stopped.
_OF_ANY_VERSION = (DescribeQueues, SetQueues, Drain, Shutdown)
_EARLY_MISMATCH = "which this version cannot talk to"  # how managers before protocol 3 refuse
MANAGER_DEATHS = 10  # within one request, before giving up on it


class ConnectionLostError(UnreachableError):
    def __init__(self) -> None:
        super().__init__(
            "the manager stopped before it answered; check whether the request took effect"
        )


class Connection:
    def __init__(self, address: Address, reason: str | None = "demand") -> None:
        """`reason` is why a manager would be started. With None, none is."""
        self.address = address
        self.greeting: replies.Hello  # of the manager at the other end, once it is open
        self._reason = reason
        self._socket: socket.socket | None = None
        self._request = b""
        self._was_cut_off = self._suits_any_version = False

    def call(
        self, request: Request[Reply], payload: bytes = b"", *, deadline: float | None = None
    ) -> Reply:
        """For a request that does no harm if it is repeated after the manager has died."""
        self.send(request, payload)
        return self.receive(request, deadline)

    def call_once(self, request: Request[Reply], *, deadline: float | None = None) -> Reply:
        self.send(request)
        return self.receive_once(request, deadline)

    def send(self, request: Request[Any], payload: bytes = b"") -> None:
        self._request = _encode(request, payload)
        self._suits_any_version = isinstance(request, _OF_ANY_VERSION)
        self._deliver()

    def receive(self, request: Request[Reply], deadline: float | None = None) -> Reply:
        """The reply to `request`, which was sent last. Sends it again if the manager has died."""
        for _ in range(MANAGER_DEATHS):
            try:
                return self.receive_once(request, deadline)
            except ConnectionLostError:
                self._deliver()
        return self.receive_once(request, deadline)

    def receive_once(self, request: Request[Reply], deadline: float | None = None) -> Reply:
        """Raises ConnectionLostError, where `receive` would send the request again and block."""
        return cast(Reply, self._read_reply(deadline))

    def open(self) -> bool:
        """Returns whether there is a manager at the other end."""
        give_up, pause = time.monotonic() + _CONNECT_SECONDS, 0.02
        held_since = 0.0
        while self._socket is None and not self._greet():
            if self._reason is None:
                return False
            # A relay accepts clients again once its own link is back, and a manager that serves
            # guests is replaced without their help.
            comes_back = (self._was_cut_off and self.address.uri) or self.address.is_guest()
            if comes_back and time.monotonic() < give_up:
                time.sleep(pause := min(2 * pause, 0.2))
                continue
            from headrace.client.link import launch  # slow to import, and seldom needed

            state = self.address.state_dir()
            if time.monotonic() > give_up:
                raise UnreachableError(state.describe_silence())
            try:
                if launch.launch_manager(state, self._reason):
                    continue
            except launch.HeldElsewhereError as error:
                held_since = held_since or time.monotonic()
                if time.monotonic() - held_since >= error.patience_seconds:
                    raise StateError(str(error)) from None
            time.sleep(pause := min(2 * pause, 1.0))  # another is just starting, or leaving
        return True

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _greet(self) -> bool:
        self._socket = self.address.dial()
        self._was_cut_off = self._socket is not None
        try:
            if self._socket:
                self.greeting = self._say_hello(CLIENT_PROTOCOL)
        except OSError:
            self.close()
        except RefusedError:
            self.close()
            raise
        return self._socket is not None

    def _say_hello(self, protocol: int) -> "replies.Hello":
        self._write(_encode(hello := Hello(protocol=protocol)))
        try:
            return self.receive_once(hello)
        except RefusedError as error:
            if _EARLY_MISMATCH not in str(error) or protocol == 1:
                raise
        return self._say_hello(protocol - 1)

    def _refuse_other_version(self) -> None:
        if self.greeting.get("protocol") != CLIENT_PROTOCOL and not self._suits_any_version:
            raise RefusedError(
                f"the running manager (pid {self.greeting['pid']}) is another version of Headrace; "
                "to lose nothing, run `headrace queue stop --all`, `headrace queue idle`, "
                "`headrace shutdown` and `headrace queue start --all`. "
                "A shutdown alone cancels the running jobs"
            )

    def _deliver(self) -> None:
        """A request that was not sent whole has done nothing, so it can always be sent again."""
        for _ in range(MANAGER_DEATHS):
            if not self.open():
                break
            self._refuse_other_version()
            assert self._socket
            try:
                self._socket.settimeout(None)
                self._write(self._request)
                return
            except BaseException as error:
                self.close()
                if not isinstance(error, OSError):
                    raise
        raise ConnectionLostError

    def _write(self, request: bytes) -> None:
        assert self._socket
        try:
            self._socket.sendall(request, socket.MSG_NOSIGNAL)
        except ConnectionError:
            self._read_reply(None)  # a manager that turns us away says why before it hangs up
            raise

    def fileno(self) -> int:
        """-1 if it is not open."""
        return self._socket.fileno() if self._socket else -1

    def _read_reply(self, deadline: float | None) -> object:
        try:
            assert self._socket
            if deadline is not None:
                # Even a timeout of zero gives the manager time to say what has already happened.
                self._socket.settimeout(min(max(deadline - time.monotonic(), 0.1), 1e8))
            message_bytes, payload_bytes = HEADER.unpack(self._read(HEADER.size))
            reply = json.loads(self._read(message_bytes))
            if payload_bytes:
                reply["payload"] = self._read(payload_bytes)
        except BaseException:
            self.close()  # a late reply must not be taken for the next one
            raise
        if "error" in reply:
            raise getattr(errors, reply["kind"], errors.HeadraceError)(reply["error"])
        return reply

    def _read(self, size: int) -> bytes:
        assert self._socket
        data = b""
        while len(data) < size:
            try:
                more = self._socket.recv(size - len(data), socket.MSG_WAITALL)
            except TimeoutError:
                raise TimeoutError("timed out") from None
            except ConnectionError:
                more = b""
            if not more:
                raise ConnectionLostError
            data += more
        return data


def _encode(request: Request[Any], payload: bytes = b"") -> bytes:
    fields = {"op": type(request).__name__, **vars(request)}
    try:
        message = json.dumps(fields, separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"a value cannot be written as JSON: {error}") from None
    check_request_size(len(framed := frame(message.encode(), payload)))
    return framed


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout
