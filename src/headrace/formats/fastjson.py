"""JSON for the manager and agents: msgspec for speed, and the standard library for the rest.

Text that is not UTF-8 travels as escaped surrogates, which only the standard library will handle.
"""

import json
from typing import Any

import msgspec

from headrace.formats.text import parse_json

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=_unwrap).encode()


def loads(data: bytes) -> Any:
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return parse_json(data)


def _unwrap(raw: msgspec.Raw) -> Any:
    return loads(bytes(raw))
