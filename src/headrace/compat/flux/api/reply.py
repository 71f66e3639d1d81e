"""What a request returns. Flux's clients look for its outcome, good or bad, in `get`."""

from collections.abc import Callable
from typing import Generic, TypeVar

from headrace.compat.flux.api.refusals import Partial, as_os_errors

Value = TypeVar("Value")


class Reply(Partial, Generic[Value]):
    def __init__(self, request: Callable[[], Value]) -> None:
        """Asks at once, since a client need never call `get`."""
        self._error: OSError | None = None
        try:
            with as_os_errors():
                self._value = request()
        except OSError as error:
            self._error = error

    def get(self) -> Value:
        if self._error:
            raise self._error
        return self._value
