"""The framing between a client and the manager: two lengths, a JSON object, then raw bytes.

Only the standard library is needed to speak it, which keeps commands quick to start.
"""

import struct

CLIENT_PROTOCOL = 2
HEADER = struct.Struct("!II")
MAX_REQUEST_BYTES = 64 * 2**20


def frame(message: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(message), len(payload)) + message + payload
