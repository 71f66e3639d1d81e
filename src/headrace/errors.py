"""The errors that Headrace raises. Each message is one line that names the cause."""

from collections.abc import Sequence


class HeadraceError(Exception):
    """The base of every error that Headrace raises on purpose."""

    submitted: Sequence[int] = ()
    """From `submit_many`: the ids of the jobs that were taken before the error."""


class FormatError(HeadraceError, ValueError):
    """A value or a document is malformed."""


class RefusedError(HeadraceError):
    """The manager understood the request and declined it. Nothing was changed."""


class UnknownJobError(RefusedError, LookupError):
    """No job of this instance has that id."""

    def __init__(self, message: str = "no such job; `headrace jobs -a` lists them") -> None:
        super().__init__(message)


class UnreachableError(HeadraceError, ConnectionError):
    """The instance cannot be reached or started."""


class StateError(HeadraceError):
    """The state directory cannot be opened, read or written."""
