"""What a request returns, and the loop that runs its callbacks.

Flux's clients look for a request's outcome, good or bad, in `get`.
"""

import errno
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from headrace.compat.flux.api.refusals import Partial, as_os_errors

if TYPE_CHECKING:
    from headrace.compat.flux.api.handle import Flux

Value = TypeVar("Value")


class Reactor:
    """Runs callbacks in the thread that asks it to, whichever thread had the answer."""

    def __init__(self) -> None:
        self._due: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._expected = 0
        self._is_stopped = False

    def call_after(self, outcome: Future[Any], callback: Callable[[], object]) -> None:
        self._expected += 1
        outcome.add_done_callback(lambda _: self._due.put(callback))

    def run(self) -> int:
        """Returns how many callbacks are left, which is 0 unless it was stopped."""
        self._is_stopped = False
        while self._expected and not self._is_stopped:
            callback = self._due.get()
            self._expected -= 1
            callback()
        return self._expected

    def stop(self) -> None:
        self._is_stopped = True


class Reply(Partial, Generic[Value]):
    def __init__(self, flux_handle: "Flux", request: Callable[[], Value] | None = None) -> None:
        """Asks at once, since a client need never call `get`. With no request, see `settle`."""
        self._handle = flux_handle
        self._outcome: Future[Any] = Future()
        if request:
            self.settle(request)

    def settle(self, request: Callable[[], Value]) -> None:
        """Private: takes the outcome, from any thread."""
        settle(self._outcome, request)

    def get(self) -> Value:
        value: Value = self._outcome.result()
        return value

    def get_flux(self) -> "Flux":
        return self._handle

    def is_ready(self) -> bool:
        return self._outcome.done()

    def wait_for(self, timeout: float = -1.0) -> Self:
        if not wait([self._outcome], None if timeout < 0 else timeout).done:
            _time_out()
        return self

    def then(
        self, callback: Callable[..., object], *args: object, timeout: float = -1.0, **kw: object
    ) -> Self:
        """The handle's `reactor_run` calls back, with this reply first."""
        outcome = self._outcome
        if timeout >= 0 and not outcome.done():
            timer = threading.Timer(timeout, settle, (outcome, _time_out))
            timer.daemon = True
            timer.start()
            outcome.add_done_callback(lambda _: timer.cancel())
        self._handle.reactor.call_after(outcome, lambda: callback(self, *args, **kw))
        return self


def settle(outcome: Future[Any], request: Callable[[], object]) -> None:
    with suppress(InvalidStateError):  # it has timed out, or been canceled
        try:
            with as_os_errors():
                value = request()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(value)


def _time_out() -> None:
    raise TimeoutError(errno.ETIMEDOUT, "no answer came in time")
