"""The jobspec attributes for dependencies, DAGs, retries and rules on output."""

from collections.abc import Iterable
from typing import Any

from headrace.errors import FormatError
from headrace.formats import duration, idset
from headrace.formats.dependency_uri import SYMBOL_TYPES, parse_dependency, symbol_dependency
from headrace.formats.tree import Tree


def workflow_attributes(given: dict[str, Any]) -> Tree:
    dependencies = list(map(parse_dependency, _texts(given, "dependencies")))
    for verb in SYMBOL_TYPES:
        dependencies += [symbol_dependency(verb, symbol) for symbol in _texts(given, verb)]
    if "begin_time" in given:
        dependencies.append({"scheme": "begin-time", "value": f"{given['begin_time']:.3f}"})
    attributes = {
        "dependencies": dependencies,
        "retry": _retry(given),
        "on-output": _texts(given, "on_output"),
    }
    dag = {"dag": given["dag"]} if "dag" in given else {}
    return {key: value for key, value in attributes.items() if value} | dag


def _texts(given: dict[str, Any], key: str) -> list[str]:
    value = given.get(key, ())
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise FormatError(f"{key} must be a string or a list of strings, not {value!r}")
    return texts


def _retry(given: dict[str, Any]) -> Tree:
    if "retries" not in given:
        if "retry_on" in given or "retry_delay" in given:
            raise FormatError("--retry-on and --retry-delay need --retries")
        return {}
    retry = {"count": given["retries"]}
    if (codes := given.get("retry_on")) is not None:
        if isinstance(codes, str):  # people list exit codes in any order
            codes = [code for part in codes.split(",") for code in idset.parse(part.strip(), 256)]
        retry["codes"] = idset.encode([codes] if isinstance(codes, int) else codes)
    if (delay := given.get("retry_delay")) is not None:
        retry["delay"] = duration.parse(delay) if isinstance(delay, str) else delay
    return retry
