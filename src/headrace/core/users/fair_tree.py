"""Ranks users by the Fair Tree algorithm of Slurm's manual.

Siblings are sorted by their part of the shares over their part of the usage, and the tree is walked
depth first. So all the users of a bank that has had less than its share go before all those of a
sibling that has had more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from headrace.core.users.account import Account


@dataclass(slots=True, eq=False)
class Bank:
    name: str  # empty for the root
    shares: int = 1
    members: list["Bank | Account"] = field(default_factory=list)
    usage: float = 0.0  # that of its members, as of the latest `ranked`


def ranked(root: Bank) -> list[list[Account]]:
    """All the accounts, the best first, with those that tie in one list."""
    _add_up(root)
    return _ranked_within([root])


def factors(ranking: list[list[Account]]) -> dict[Account, float]:
    """The best has 1, and each other the part of all accounts that are no better than it."""
    total = left = sum(map(len, ranking))
    found: dict[Account, float] = {}
    for tied in ranking:
        found |= dict.fromkeys(tied, left / total)
        left -= len(tied)
    return found


def _add_up(bank: Bank) -> float:
    bank.usage = sum(_add_up(m) if isinstance(m, Bank) else m.usage for m in bank.members)
    return bank.usage


def _ranked_within(banks: Sequence[Bank]) -> list[list[Account]]:
    """The members of banks that tie are ranked together."""
    levels = [pair for bank in banks for pair in _levels(bank)]
    levels.sort(key=itemgetter(0), reverse=True)
    ranking: list[list[Account]] = []
    for _, pairs in groupby(levels, key=itemgetter(0)):
        tied = [member for _, member in pairs]
        accounts = [member for member in tied if isinstance(member, Account)]
        inner = [member for member in tied if isinstance(member, Bank)]
        best, *rest = (inner and _ranked_within(inner)) or [[]]
        if accounts or best:  # an account that ties with a bank ties with that bank's best
            ranking += [accounts + best, *rest]
    return ranking


def _levels(bank: Bank) -> list[tuple[float, Bank | Account]]:
    shares = sum(member.shares for member in bank.members)

    def level(member: Bank | Account) -> float:
        if not member.shares:
            return 0.0
        return member.shares / shares * (bank.usage / member.usage) if member.usage else math.inf

    return [(level(member), member) for member in bank.members]
