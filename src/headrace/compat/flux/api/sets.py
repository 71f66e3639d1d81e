"""`flux.idset.IDset` and `flux.hostlist.Hostlist`."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from headrace.compat.flux.api.refusals import Partial
from headrace.formats import hostlist, idset

IDSET_FLAG_BRACKETS, IDSET_FLAG_RANGE = 2, 4
IDSET_INVALID_ID = 2**32 - 2

Ids = str | int | Iterable[int]
Hosts = str | Iterable[str]


def _ids(given: Ids) -> set[int]:
    if isinstance(given, str):
        return set(idset.parse(given))
    ids = set(given) if isinstance(given, Iterable) else {given}
    if not all(isinstance(each, int) for each in ids):
        raise TypeError(f"an idset holds integers, not {given!r}")
    if min(ids, default=0) < 0:
        raise ValueError(f"an idset holds no negative number, such as {min(ids)}")
    return ids


class IDset(Partial):
    def __init__(self, arg: Ids = "", flags: int = IDSET_FLAG_RANGE) -> None:
        self._ids, self._flags = _ids(arg), flags

    def encode(self, flags: int | None = None) -> str:
        flags = self._flags if flags is None else flags
        text = idset.encode(self._ids) if flags & IDSET_FLAG_RANGE else ",".join(map(str, self))
        return f"[{text}]" if flags & IDSET_FLAG_BRACKETS and len(self) > 1 else text

    def set_flags(self, flags: int) -> None:
        self._flags = flags

    def expand(self) -> list[int]:
        return sorted(self._ids)

    def count(self) -> int:
        return len(self._ids)

    def test(self, i: int) -> bool:
        return i in self._ids

    def first(self) -> int:
        return self.next(-1)

    def last(self) -> int:
        return max(self._ids, default=IDSET_INVALID_ID)

    def next(self, i: int) -> int:
        return min((each for each in self._ids if each > i), default=IDSET_INVALID_ID)

    def copy(self) -> Self:
        return type(self)(self._ids, self._flags)

    def set(self, start: int, end: int | None = None) -> Self:
        return self.add(start if end is None else range(start, end + 1))

    def clear(self, start: int, end: int | None = None) -> Self:
        return self.subtract(start if end is None else range(start, end + 1))

    def add(self, arg: Ids) -> Self:
        self._ids |= _ids(arg)
        return self

    def subtract(self, arg: Ids) -> Self:
        self._ids -= _ids(arg)
        return self

    def union(self, *args: Ids) -> Self:
        return type(self)(self._ids.union(*map(_ids, args)), self._flags)

    def intersect(self, *args: Ids) -> Self:
        return type(self)(self._ids.intersection(*map(_ids, args)), self._flags)

    def difference(self, *args: Ids) -> Self:
        return type(self)(self._ids.difference(*map(_ids, args)), self._flags)

    def equal(self, other: object) -> bool:
        return isinstance(other, IDset) and self._ids == other._ids

    def __setitem__(self, i: int, present: bool) -> None:
        (self.add if present else self.subtract)(i)

    def __iter__(self) -> Iterator[int]:
        return iter(self.expand())

    def __str__(self) -> str:
        return self.encode()

    def __repr__(self) -> str:
        return f"IDset({self.encode()!r})"

    __len__, __eq__ = count, equal
    __contains__ = __getitem__ = test
    __add__ = __or__ = union
    __sub__, __and__ = difference, intersect
    __iadd__ = __ior__ = add
    __isub__ = subtract


def _hosts(given: Hosts) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [host for text in texts for host in hostlist.parse(text)]


class Hostlist(Partial):
    def __init__(self, arg: Hosts = "") -> None:
        self._hosts = _hosts(arg)

    def encode(self) -> str:
        return hostlist.encode(self._hosts)

    def expand(self) -> list[str]:
        return list(self._hosts)

    def count(self) -> int:
        return len(self._hosts)

    def copy(self) -> Self:
        return type(self)(self._hosts)

    def append(self, *args: Hosts) -> int:
        """Returns how many hosts were added."""
        self._hosts += (added := [host for arg in args for host in _hosts(arg)])
        return len(added)

    def delete(self, hosts: Hosts) -> int:
        """Removes the first of each, and returns how many there were."""
        before = len(self)
        for host in _hosts(hosts):
            if host in self._hosts:
                self._hosts.remove(host)
        return before - len(self)

    def sort(self) -> Self:
        self._hosts.sort(key=hostlist.natural_order)
        return self

    def uniq(self) -> Self:
        self._hosts = list(set(self._hosts))
        return self.sort()

    def find(self, host: str) -> int:
        if host not in self._hosts:
            raise FileNotFoundError(f"{host} is not among the hosts")
        return self._hosts.index(host)

    def index(self, hosts: Hosts, ignore_nomatch: bool = False) -> list[int]:
        return [self.find(host) for host in _hosts(hosts) if host in self or not ignore_nomatch]

    def __getitem__(self, index: int | slice | Iterable[int]) -> Any:
        if isinstance(index, int):
            return self._hosts[index]
        if isinstance(index, slice):
            return type(self)(self._hosts[index])
        return type(self)(self._hosts[each] for each in index)

    def __iter__(self) -> Iterator[str]:
        return iter(self._hosts)

    def __repr__(self) -> str:
        return f"Hostlist({self.encode()!r})"

    __len__, __str__ = count, encode
