"""Runs the handlers of client requests around each commit.

A handler that writes runs before the commit, and its reply waits for it. A handler that only
reads runs after, when memory and disk agree. So no client ever sees what is not on disk.

A handler that has to wait is a generator. It yields a key, and goes on once that key is woken.
"""

import inspect
import logging
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from headrace.errors import HeadraceError, RefusedError
from headrace.protocol.decoding import RequestDecoder
from headrace.protocol.requests import Request
from headrace.server.rpc.clients import Client, Reply
from headrace.store.database import is_damage

# Keys to wait on, besides a job's id, which is woken by its every event and chunk of output.
NEXT_STEP = "next step"
ANY_EVENT = "any event"
NO_ACTIVE_JOB = "no active job"
NODES_CHANGE = "nodes change"
PHASE_CHANGE = "phase change"
PREFETCH_CHANGE = "prefetch change"
EXIT = "exit"  # never woken

T = TypeVar("T")
Waiting = Generator[Hashable, None, T]

log = logging.getLogger(__name__)


class Handler(NamedTuple):
    function: Callable[[Any, "Call", Any], Any]
    writes: bool


class Call:
    __slots__ = ("client", "key", "on_disk", "payload", "steps", "writes")

    def __init__(self, client: Client, payload: bytes, writes: bool) -> None:
        self.client = client
        self.payload = payload
        self.writes = writes
        self.key: Hashable = None
        self.on_disk = False  # its reply rests on earlier commits, so it survives a failed one
        self.steps: Waiting[Reply]


class Calls:
    def __init__(
        self,
        handlers: dict[type[Request[Any]], Handler],
        prepare: Callable[[Client, Request[Any]], Waiting[None]],
    ) -> None:
        """`prepare` runs before each handler, and may refuse the request or make it wait."""
        self._prepare = prepare
        self.context: object = None  # every handler's first argument
        self._handlers = handlers
        self._decode = RequestDecoder(handlers).decode
        self._writers: list[Call] = []
        self._readers: list[Call] = []
        self._parked: dict[Hashable, dict[Call, None]] = {}
        self._current: dict[Client, Call] = {}
        self._uncommitted: list[tuple[Call, Reply | None]] = []

    @property
    def busy(self) -> bool:
        return bool(self._writers or self._readers or NEXT_STEP in self._parked)

    @property
    def has_writers(self) -> bool:
        return bool(self._writers)

    def accept(self, client: Client, message: bytes, payload: bytes) -> None:
        try:
            request = self._decode(message)
        except RefusedError as error:
            client.reply(_refusal(error))
            return
        handler = self._handlers[type(request)]
        call = Call(client, payload, handler.writes)
        call.steps = self._as_generator(handler, call, request)
        if client not in self._current:
            client.on_close.append(lambda: self._abandon(client))
        self._current[client] = call
        self._queue(call)

    def wake(self, key: Hashable) -> None:
        for call in self._parked.pop(key, ()):
            self._queue(call)

    def run_writers(self) -> None:
        """An unforeseen error passes through, since memory can no longer be trusted."""
        writers, self._writers = self._writers, []
        self._uncommitted = [(call, None) for call in writers]
        for index, call in enumerate(writers):
            self._uncommitted[index] = call, self._advance(call)

    def committed(self) -> None:
        done, self._uncommitted = self._uncommitted, []
        for call, reply in done:
            if reply is not None:
                call.client.reply(reply)
        self.wake(NEXT_STEP)

    def commit_failed(self, error: HeadraceError) -> None:
        failed, self._uncommitted = self._uncommitted, []
        for call, reply in failed:
            if call.on_disk and reply is not None:
                call.client.reply(reply)
            elif inspect.getgeneratorstate(call.steps) == inspect.GEN_CREATED:
                self._queue(call)  # the step failed before its turn came
            else:
                self._refuse(call, error)

    def run_readers(self) -> None:
        readers, self._readers = self._readers, []
        for call in readers:
            try:
                reply = self._advance(call)
            except Exception as error:
                if is_damage(error):
                    raise  # for the next manager to repair
                log.exception("a request failed")
                reply = _refusal(HeadraceError(f"the manager could not answer: {error}"))
            if reply is not None:
                call.client.reply(reply)

    def refuse_waiting(self, error: HeadraceError) -> None:
        """Answers every call that waits for something to happen to jobs."""
        for key, calls in list(self._parked.items()):
            if key not in (EXIT, NEXT_STEP) and not isinstance(key, Future):
                for call in list(calls):
                    self._refuse(call, error)

    def _refuse(self, call: Call, error: HeadraceError) -> None:
        self._unpark(call)
        call.steps.close()
        call.client.reply(_refusal(error))

    def _queue(self, call: Call) -> None:
        (self._writers if call.writes else self._readers).append(call)

    def _advance(self, call: Call) -> Reply | None:
        try:
            call.key = next(call.steps)
        except StopIteration as finished:
            reply: Reply | None = finished.value
            return reply
        except HeadraceError as error:
            if is_damage(error):
                raise
            return _refusal(error)
        # Long work goes on if its client has gone, but a wait for news is dropped.
        if call.key == NEXT_STEP or not call.client.closed:
            self._parked.setdefault(call.key, {})[call] = None
        return None

    def _abandon(self, client: Client) -> None:
        call = self._current.pop(client)
        if call.key not in (None, NEXT_STEP):
            self._unpark(call)
            call.steps.close()

    def _unpark(self, call: Call) -> None:
        calls = self._parked.get(call.key, {})
        calls.pop(call, None)
        if not calls:
            self._parked.pop(call.key, None)

    def _as_generator(self, handler: Handler, call: Call, request: Request[Any]) -> Waiting[Reply]:
        yield from self._prepare(call.client, request)
        outcome = handler.function(self.context, call, request)
        return outcome if isinstance(outcome, dict) else (yield from outcome)


def _refusal(error: HeadraceError) -> Reply:
    return {"error": str(error), "kind": type(error).__name__}
