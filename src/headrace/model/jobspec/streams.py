"""The paths by which a process names its own descriptors."""

import re

_STANDARD = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def descriptor_named(path: str | None) -> int | None:
    """As the path of a job's stream, 0 to 2 stand for the job's own streams."""
    if path and (match := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", path)):
        return int(match[1])
    return _STANDARD.get(path or "")
