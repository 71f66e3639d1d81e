"""What a job requires of its nodes (RFC 31), and the query syntax of `--requires` (RFC 35)."""

import json
import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, NoReturn

from headrace.errors import FormatError
from headrace.formats import hostlist, idset
from headrace.formats.tree import Tree
from headrace.model.constraint import MAX_DEPTH, Term, parse_constraint, text_of

NodeTest = Callable[[int, str, Collection[str]], bool]  # rank, host, properties

_OPERATORS = {
    **dict.fromkeys(("properties", "property"), "properties"),
    **dict.fromkeys(("hostlist", "hosts", "host"), "hostlist"),
    **dict.fromkeys(("ranks", "rank"), "ranks"),
}
_TOKEN = re.compile(r"""\s*(&&?|\|\|?|[()]|(?:[^\s&|()'"]|'[^']*'|"[^"]*")+)""")
_AND, _OR = ("&", "&&", "and"), ("|", "||", "or")


def check_property(name: str) -> str:
    if not re.fullmatch(r"""[^\s!&'"^`|(),]+""", name):
        raise FormatError(f"{name!r} is not a property's name")
    return name


def _property(value: Any) -> list[str]:
    check_property(text_of(value).removeprefix("^"))
    return [value]


_READERS: dict[str, Callable[[Any], Any]] = {
    "properties": _property,
    "hostlist": lambda value: [hostlist.HostSet(text_of(value))],
    "ranks": lambda value: idset.parse_ranges(text_of(value)),
}


def requirement_of(constraint: Tree) -> str:
    """A checked constraint as text, which can be compared and hashed. Empty for none."""
    parse_constraint(constraint, _READERS)
    return json.dumps(constraint, sort_keys=True) if constraint else ""


def both(first: str, second: str) -> str:
    return f'{{"and": [{first}, {second}]}}' if first and second else first or second


def on_nodes(targets: str) -> Tree:
    """The constraint for a hostlist, an idset of ranks, or `all`."""
    if targets == "all":
        return {}
    return {"ranks" if idset.resembles(targets) else "hostlist": [targets]}


@lru_cache(maxsize=256)
def node_test(requirement: str) -> NodeTest:
    term = _parsed(requirement)
    return lambda rank, host, properties: _holds(term, rank, host, properties)


@lru_cache(maxsize=256)
def _parsed(requirement: str) -> Term:
    # A job's and its queue's requirements are parsed apart: together they may pass a size limit.
    document = json.loads(requirement or "{}")
    parts = document["and"] if document.keys() == {"and"} else [document]
    return Term("and", [parse_constraint(part, _READERS) for part in parts])


def _holds(term: Term, rank: int, host: str, properties: Collection[str]) -> bool:
    operator, values = term
    if operator == "properties":
        return all((name.removeprefix("^") in properties) != (name[0] == "^") for name in values)
    if operator == "hostlist":
        return any(host in hosts for hosts in values)
    if operator == "ranks":
        return any(rank in span for span in values)
    results = (_holds(child, rank, host, properties) for child in values)
    if operator == "or":
        return not values or any(results)
    return all(results) == (operator == "and")


def might_hold(
    requirement: str, host: str | None, has: Callable[[str], bool | None]
) -> bool | None:
    """For a node that is yet to come, of which only so much is known. None is "perhaps"."""
    return _might_hold(_parsed(requirement), host, has)


def _might_hold(term: Term, host: str | None, has: Callable[[str], bool | None]) -> bool | None:
    operator, values = term
    if operator == "ranks" or (operator == "hostlist" and host is None):
        return None
    if operator == "hostlist":
        return any(host in hosts for hosts in values)
    if operator == "properties":
        found = ((has(name.removeprefix("^")), name[0] == "^") for name in values)
        results = {None if there is None else there != negated for there, negated in found}
    else:
        results = {_might_hold(child, host, has) for child in values}
    if operator == "or":
        return True if True in results or not values else None if None in results else False
    every = False if False in results else None if None in results else True
    return None if every is None else every != (operator == "not")


def describe_requirement(requirement: str) -> str:
    return _as_query(json.loads(requirement), outermost=True)


def _as_query(constraint: Tree, outermost: bool = False) -> str:
    if len(constraint) != 1:
        constraint = {"and": [dict([pair]) for pair in constraint.items()]}
    ((operator, values),) = constraint.items()
    if operator in _READERS:
        prefix = {"properties": "", "hostlist": "host:", "ranks": "rank:"}[operator]
        return prefix + ",".join(values)
    text = (" or " if operator == "or" else " and ").join(map(_as_query, values))
    if len(values) != 1 and (operator == "not" or not outermost):
        text = f"({text})"
    return f"not {text}" if operator == "not" else text


def parse_query(text: str) -> Tree:
    try:
        constraint = _Query(text).whole()
        parse_constraint(constraint, _READERS)
    except FormatError as error:
        raise FormatError(f"--requires={text!r}: {error}") from None
    return constraint


def all_of(terms: list[Tree]) -> Tree:
    if all(term.keys() == {"properties"} for term in terms):
        return {"properties": [name for term in terms for name in term["properties"]]}
    return {"and": terms} if terms[1:] else terms[0]


class _Query:
    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.findall(text)[::-1]
        if _TOKEN.sub("", text).strip():
            raise FormatError("a quote is not closed")

    def whole(self) -> Tree:
        constraint = self._any(0)
        if self._tokens:
            self._unexpected()
        return constraint

    def _any(self, depth: int) -> Tree:
        choices = [self._all(depth)]
        while self._take(*_OR):
            choices.append(self._all(depth))
        return {"or": choices} if choices[1:] else choices[0]

    def _all(self, depth: int) -> Tree:
        terms = [self._one(depth)]
        while self._take(*_AND) or (self._tokens and self._tokens[-1] not in (*_OR, ")")):
            terms.append(self._one(depth))
        return all_of(terms)

    def _one(self, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise FormatError(f"it is nested more than {MAX_DEPTH} levels deep")
        if self._take("not"):
            return {"not": [self._one(depth + 1)]}
        if self._take("("):
            inner = self._any(depth + 1)
            if not self._take(")"):
                raise FormatError("a parenthesis is not closed")
            return inner
        if not self._tokens or self._tokens[-1] in (*_AND, *_OR, ")", "-"):
            self._unexpected()
        word = self._tokens.pop()
        return {"not": [_term(word[1:])]} if word.startswith("-") else _term(word)

    def _take(self, *words: str) -> bool:
        return bool(self._tokens and self._tokens[-1] in words and self._tokens.pop())

    def _unexpected(self) -> NoReturn:
        where = f"before {self._tokens[-1]!r}" if self._tokens else "at the end"
        raise FormatError(f"a property, host:NAMES or rank:IDS is missing {where}")


def _term(word: str) -> Tree:
    match = re.fullmatch(r"(?:(\w+):)?(.*)", word, re.S)
    assert match
    operator = _OPERATORS.get(match[1] or "properties")
    if operator is None:
        raise FormatError(f"{match[1]!r} is no operator; known: properties, host, rank")
    if not (operand := re.sub(r"""(['"])(.*?)\1""", r"\2", match[2])):
        raise FormatError(f"{word!r} names nothing")
    return {operator: operand.split(",") if operator == "properties" else [operand]}
