"""Reads the text of a jobspec file, JSON or YAML 1.2, into plain values.

Where a jobspec wants text (arguments, variables, names), a YAML scalar keeps the characters that
were typed: `010`, `1e3` and `10:00:00` reach the program as they stand.
"""

import json
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner

from headrace.errors import FormatError
from headrace.formats.tree import MAX_DEPTH
from headrace.model.jobspec.check import check_json, refuse

# After aliases are expanded.
MAX_VALUES = 1_000_000
MAX_TEXT_MIB = 64

_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_NULL_TAG, _BOOL_TAG = "tag:yaml.org,2002:null", "tag:yaml.org,2002:bool"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_ARGUMENT = re.compile(r"tasks\[\d+\]\.command\[(\d+)\]")
_TEXT_OR_NULL = re.compile(
    r"(tasks\[\d+\]\.attributes|attributes\.system)\.environment\..*"
    r"|attributes\.system\.(job\..*|queue|bank|project|dependencies\[\d+\]\.exit)",
    re.DOTALL,
)


def parse_jobspec_text(text: str) -> Any:
    if not text.strip():
        raise FormatError("the jobspec is empty")
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as json_error:
            return _parse_yaml(text, json_error)
        except ValueError:
            raise FormatError("the jobspec has a number with too many digits") from None
    except RecursionError:
        raise FormatError(f"the jobspec is nested more than {MAX_DEPTH} levels deep") from None


def _parse_yaml(text: str, json_error: json.JSONDecodeError) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    yaml.composer.warn_double_anchors = False  # YAML allows them
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        _measure(root, {}, 0)
        return _Converter(yaml).convert(root, "", 0)
    except FormatError:
        raise
    except (YAMLError, ValueError, LookupError, OverflowError, AssertionError) as error:
        if text.lstrip().startswith("{"):
            raise FormatError(f"line {json_error.lineno}: not JSON: {json_error.msg}") from None
        if isinstance(error, MarkedYAMLError) and error.problem_mark:
            line = error.problem_mark.line + 1
            cure = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
            raise FormatError(f"line {line}: not YAML: {error.problem}{cure}") from None
        raise FormatError(f"not YAML: {' '.join(str(error).split())}") from None


class _Scanner(Scanner):
    """Refuses deep nesting early, since YAML's look-ahead takes time quadratic in the depth."""

    def fetch_more_tokens(self) -> Any:
        if self.flow_level > MAX_DEPTH + 1:
            refuse("", f"is nested more than {MAX_DEPTH} levels deep")
        return super().fetch_more_tokens()


def _measure(node: Node, known: dict[int, tuple[int, int]], depth: int) -> tuple[int, int]:
    """Counts the values and characters with aliases expanded, without expanding them."""
    if isinstance(node, ScalarNode):
        return 1, len(node.value)
    if id(node) not in known:
        if depth > MAX_DEPTH:  # this also stops an alias within its own anchor
            refuse(
                f"line {node.start_mark.line + 1}", f"is nested more than {MAX_DEPTH} levels deep"
            )
        values, characters = 1, 0
        for entry in node.value:
            key, child = entry if isinstance(node, MappingNode) else (None, entry)
            more_values, more_characters = _measure(child, known, depth + 1)
            values += more_values
            characters += more_characters + (len(key.value) if key else 0)
        if values > MAX_VALUES:
            refuse("", f"its aliases expand to more than {MAX_VALUES:,} values")
        if characters > MAX_TEXT_MIB << 20:
            refuse("", f"its aliases expand to more than {MAX_TEXT_MIB} MiB")
        known[id(node)] = values, characters
    return known[id(node)]


class _Converter:
    def __init__(self, yaml: YAML) -> None:
        self._yaml = yaml

    def convert(self, node: Node, place: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            refuse(place[:60], f"is nested more than {MAX_DEPTH} levels deep")
        if isinstance(node, MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, SequenceNode):
            items = enumerate(node.value)
            return [self.convert(item, f"{place}[{index}]", depth + 1) for index, item in items]
        return self._scalar(node, place)

    def _mapping(self, node: MappingNode, place: str, depth: int) -> dict[str, Any]:
        sources: list[dict[str, Any]] = []
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = f"line {key.start_mark.line + 1}"
            if not isinstance(key, ScalarNode):
                refuse(line, "a key must be a string; quote text that begins with {")
            if key.tag == _MERGE_TAG:
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        refuse(line, "<< takes a mapping")
                    sources.append(self.convert(source, place, depth + 1))
            elif key.value in own:
                refuse(line, f"the key {key.value!r} is given twice")
            else:
                child = f"{place}.{key.value:.100}" if place else key.value[:100]
                own[key.value] = self.convert(value, child, depth + 1)
        return {key: value for source in (*sources[::-1], own) for key, value in source.items()}

    def _scalar(self, node: Node, place: str) -> Any:
        if argument := _ARGUMENT.fullmatch(place):
            # A number cannot name a program, so that one stays a number and is refused.
            if argument[1] != "0" or node.tag not in _NUMBER_TAGS:
                return node.value
        elif node.tag == _NULL_TAG:
            return None
        elif _TEXT_OR_NULL.fullmatch(place):
            return node.value
        if node.tag in (*_NUMBER_TAGS, _BOOL_TAG):
            value = self._yaml.constructor.construct_object(node)
            if isinstance(value, int):  # in hexadecimal, it can be too long even to print
                check_json(value, place)
            return value
        return node.value
