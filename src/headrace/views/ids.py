"""Job ids as this terminal can show them: with `ƒ`, or with `f` where it has only ASCII."""

import os
from collections.abc import Callable

from headrace.formats.jobid import JobID, wants_ascii
from headrace.formats.text import printable


def shown(job_id: int) -> str:
    return id_writer()(JobID(job_id))


def with_ids_shown(text: str) -> str:
    """Text from the manager, which knows nothing of this terminal."""
    return printable(text.replace("ƒ", "f") if wants_ascii(os.environ) else text)


def id_writer() -> Callable[[JobID], str]:
    if wants_ascii(os.environ):
        return lambda job_id: job_id.f58plain
    return lambda job_id: job_id.f58
