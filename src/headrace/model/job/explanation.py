"""The answer to `why`: one sentence, and the facts behind it."""

from typing import NotRequired, TypedDict

OUTPUT_LOST = "output_lost"  # the key of a memo that says why, which `why` repeats
PIPED_INPUT = "piped_input"  # the key of a memo that forbids a retry, which would get no input


class PastWait(TypedDict):
    reason: str
    seconds: float
    behind: int | None


class Explanation(TypedDict):
    why: str
    status: str
    root_cause: int | None
    stderr: list[str]
    estimate: float | None  # in seconds from now
    reason: NotRequired[str]
    predicted_runtime: NotRequired[float]  # in seconds, under the `learned` policy
    waits: NotRequired[list[PastWait]]  # before it ran or ended, the longest first
    providers: NotRequired[list[str]]  # those whose nodes it waits for
