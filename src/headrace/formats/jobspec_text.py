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

from headrace.errors import FormatError
from headrace.formats.jobspec_check import MAX_DEPTH, refuse

MAX_VALUES = 1_000_000  # after aliases are expanded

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
    try:
        root = yaml.compose(text)
        return _Converter(yaml).convert(root, "", 0) if root else None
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


class _Converter:
    def __init__(self, yaml: YAML) -> None:
        self._yaml = yaml
        self._values = 0

    def convert(self, node: Node, place: str, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            refuse(place[:60], f"is nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES:
            refuse("", f"its aliases expand to more than {MAX_VALUES:,} values")
        if isinstance(node, MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, SequenceNode):
            items = enumerate(node.value)
            return [self.convert(item, f"{place}[{index}]", depth + 1) for index, item in items]
        return self._scalar(node, place)

    def _mapping(self, node: MappingNode, place: str, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = f"line {key.start_mark.line + 1}"
            if not isinstance(key, ScalarNode):
                refuse(line, "a key must be a string; quote text that begins with {")
            if key.tag == _MERGE_TAG:
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        refuse(line, "<< takes a mapping")
                    inherited = self.convert(source, place, depth + 1) | inherited
            elif key.value in own:
                refuse(line, f"the key {key.value!r} is given twice")
            else:
                child = f"{place}.{key.value}" if place else key.value
                own[key.value] = self.convert(value, child, depth + 1)
        return inherited | own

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
            return self._yaml.constructor.construct_object(node)
        return node.value
