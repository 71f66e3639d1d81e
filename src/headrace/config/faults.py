"""Says in a user's words why a table is no valid configuration."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Struct, structs


def describe_fault(value: Any, kind: Any, place: str = "") -> str | None:
    """Of the innermost value at fault, since msgspec's own path leaves out the names of tables."""
    if get_origin(kind) in (Union, UnionType) and len(kinds := {*get_args(kind)} - {NoneType}) == 1:
        (kind,) = kinds  # TOML has no null
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        inner = (
            describe_fault(each, of, f"{place}.{key}") for key, each, of in _parts(value, kind)
        )
        if found := next(filter(None, inner), None):
            return found
        problem = _problem(value, kind, error)
        return f"{place[1:]}: {problem}" if place else problem
    return None


def _fields(kind: Any) -> dict[str, Any]:
    is_struct = isinstance(kind, type) and issubclass(kind, Struct)
    return {field.encode_name: field.type for field in structs.fields(kind)} if is_struct else {}


def _parts(value: Any, kind: Any) -> Iterator[tuple[str, Any, Any]]:
    fields = _fields(kind)
    for key, each in value.items() if isinstance(value, dict) else ():
        if get_origin(kind) is dict:
            yield key, each, get_args(kind)[1]
        elif key in fields:
            yield key, each, fields[key]


def _problem(value: Any, kind: Any, error: Exception) -> str:
    fields = _fields(kind)
    if fields and isinstance(value, dict) and (unknown := [k for k in value if k not in fields]):
        near = get_close_matches(unknown[0], fields, n=1, cutoff=0.7)
        return f"unknown key {unknown[0]}" + "".join(f"; did you mean {key}?" for key in near)
    literals = (each for each in (kind, *get_args(kind)) if get_origin(each) is Literal)
    choices = [str(choice) for literal in literals for choice in get_args(literal)]
    if choices and isinstance(value, str):
        return f"must be one of {', '.join(choices)}, not {value!r}"
    return re.sub(r"`[^`]*`", _in_toml, str(error)).replace("$", "")


def _in_toml(quoted: re.Match[str]) -> str:
    """msgspec names types as JSON does."""
    return re.sub(r"\bobject\b", "table", quoted[0].strip("`")).removesuffix(" | null")
