"""The public value for fair share."""

from dataclasses import dataclass

from headrace.protocol import replies


@dataclass(frozen=True, slots=True, kw_only=True)
class ShareInfo:
    """A bank, or a user in a bank, at one moment."""

    bank: str | None  # None for a user's jobs that are in no bank
    user: str | None  # None for the bank as a whole
    parent: str | None = None  # of a bank
    shares: int
    usage: float  # core-seconds, decayed by the half-life
    factor: float | None = None  # of a user: above 0, and 1 for the one who goes first


def shares_from(reply: replies.Shares) -> list[ShareInfo]:
    return [ShareInfo(**share) for share in reply["shares"] or ()]
