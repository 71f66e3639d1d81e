"""The growths that an attempt has only for a while, and what is left of each to give back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from headrace.model.resources.rset import Pools


@dataclass(slots=True)
class Term:
    until: float
    count: int  # of nodes or slots
    pools: Counter[str]
    only_pools: bool
    restarted: bool = False  # so the shards no longer say which growth brought them


Terms = dict[int, Term]  # by the number of the request, the earliest first


def after_restart(terms: Terms) -> Terms:
    return {request: replace(term, restarted=True) for request, term in terms.items()}


def without_pools(terms: Terms, pools: Pools, growth: int | None) -> Terms:
    """Units that go back early count against the latest growths."""
    left = Counter(dict(pools))
    for term in [terms[growth]] if growth else reversed(terms.values()):
        term.pools, left = term.pools - left, left - term.pools
    return _unsettled(terms)


def without_units(terms: Terms, count: int, growth: int | None, staying: Iterable[int]) -> Terms:
    """`staying` are the growths that still have a shard."""
    kept = set(staying)
    for request, term in reversed(terms.items()):
        if request == growth or not (term.restarted or request in kept):
            term.count = 0
        elif term.restarted and not growth:
            term.count, count = max(term.count - count, 0), max(count - term.count, 0)
    return _unsettled(terms)


def _unsettled(terms: Terms) -> Terms:
    return {request: term for request, term in terms.items() if term.count or term.pools}
