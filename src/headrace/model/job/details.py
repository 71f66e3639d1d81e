"""What a listing tells of a job only on request, since its row does not hold it."""

from typing import Any, NamedTuple


class JobDetails(NamedTuple):
    """Of another user's job, a guest gets only `mem` and `ngpus`."""

    command: list[str] | None = None
    cc: int | None = None
    output: str | None = None
    mem: int | None = None
    ngpus: float | None = None
    params: dict[str, Any] | None = None
    rerun_as: int | None = None
