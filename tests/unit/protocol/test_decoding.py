"""The manager's checks come from the same declarations that a client uses."""

import pytest

import headrace.server.handlers  # noqa: F401 (registers them)
from headrace.errors import RefusedError
from headrace.protocol import requests
from headrace.protocol.decoding import RequestDecoder
from headrace.server.rpc.context import HANDLERS

decode = RequestDecoder(HANDLERS).decode


def test_every_request_has_a_handler():
    def leaves(kind):
        return {leaf for child in kind.__subclasses__() for leaf in leaves(child)} or {kind}

    assert leaves(requests.Request) == set(HANDLERS)


def test_a_request_arrives_as_its_own_type_with_inherited_fields_and_defaults():
    request = decode(b'{"op":"Document","id":7,"key":"R"}')
    assert type(request) is requests.Document
    assert vars(request) == {"id": 7, "key": "R", "base": False}


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (b'{"op":"Why"}', "missing required field `id`"),
        (b'{"op":"Why","id":-1}', ">= 0"),
        (b'{"op":"Why","id":1,"more":1}', "unknown field `more`"),
        (b'{"op":"GetJobs","ids":[1%s]}' % (b",1" * 1000), "length <= 1000"),
        (b'{"op":"AboutJob","id":1}', "AboutJob"),
    ],
    ids=["missing", "out of range", "unknown", "too long", "abstract"],
)
def test_a_malformed_request_is_refused(message, problem):
    with pytest.raises(RefusedError, match=f"malformed request: .*{problem}"):
        decode(message)
