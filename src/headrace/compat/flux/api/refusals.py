"""Errors in the forms in which Flux's clients catch them."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from headrace.errors import RefusedError, UnknownJobError


def not_offered(what: str) -> str:
    return f"{what} is not offered by Headrace's flux module"


def refuse_keywords(function: str, keywords: Mapping[str, object]) -> None:
    if keywords:
        raise TypeError(not_offered(f"{function}({min(keywords)}=)"))


class Partial:
    """A class that has only some of the members of its namesake in Flux."""

    if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(not_offered(f"{type(self).__name__}.{name}"))


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        number = errno.ENOENT if isinstance(error, UnknownJobError) else errno.EINVAL
        raise OSError(number, str(error)) from None
