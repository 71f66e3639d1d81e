"""The framing between a client and the manager: two lengths, a JSON object, then raw bytes.

Only the standard library is needed to speak it, which keeps commands quick to start.
"""

import json
import struct

from headrace.errors import RefusedError

CLIENT_PROTOCOL = 3
# From this protocol on, a manager greets any client and names its own, for the client to compare.
FIRST_TO_COMPARE = 3
HEADER = struct.Struct("!II")
MAX_REQUEST_BYTES = 64 * 2**20


def frame(message: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(message), len(payload)) + message + payload


def refusal_frame(reason: str) -> bytes:
    """The last words on a connection that is turned away. The client may not have spoken yet."""
    return frame(json.dumps({"error": reason, "kind": RefusedError.__name__}).encode())


def check_request_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise RefusedError(f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB")
