"""Reads a request's JSON at the manager, and checks it against the request's annotations."""

import collections.abc
from collections.abc import Iterable
from typing import Any, Union, get_type_hints

import msgspec

from headrace.errors import RefusedError
from headrace.formats import fastjson, tree
from headrace.model.job.order import SortKey
from headrace.protocol import fields
from headrace.protocol.requests import Request

# The names that `requests.py` imports only for the type checker.
_NAMES = {"Sequence": collections.abc.Sequence, "Tree": tree.Tree, "SortKey": SortKey}
_NAMES |= vars(fields)


class RequestDecoder:
    def __init__(self, kinds: Iterable[type[Request[Any]]]) -> None:
        self._kinds = {_schema_of(kind): kind for kind in kinds}
        self._schema: Any = Union[tuple(self._kinds)]  # noqa: UP007
        self._decode = msgspec.json.Decoder(self._schema).decode

    def decode(self, message: bytes) -> Request[Any]:
        try:
            try:
                checked = self._decode(message)
            except (msgspec.DecodeError, UnicodeError):  # perhaps just text that is not UTF-8
                checked = msgspec.convert(fastjson.loads(message), self._schema)
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise RefusedError(f"malformed request: {error}") from None
        return self._kinds[type(checked)](**msgspec.structs.asdict(checked))


def _schema_of(kind: type[Request[Any]]) -> type[msgspec.Struct]:
    hints = get_type_hints(kind, localns=_NAMES, include_extras=True)
    members = [(name, hint, getattr(kind, name, msgspec.NODEFAULT)) for name, hint in hints.items()]
    return msgspec.defstruct(
        kind.__name__, members, tag_field="op", tag=True, forbid_unknown_fields=True
    )
