"""Templates such as `out.{{id}}.txt` in arguments, paths and variables.

`{{literal.id}}` stands for the text `{{id}}`.
"""

import re
from collections.abc import Callable

TAG = re.compile(r"\{\{([\w.]+)\}\}")
_LITERAL = "literal."


def render(template: str, value_of: Callable[[str], object]) -> str:
    """Fills in each tag. One for which `value_of` gives None stays as it is."""
    if "{{" not in template:
        return template

    def replace(match: re.Match[str]) -> str:
        if match[1].startswith(_LITERAL):
            return match[0].replace(_LITERAL, "", 1)
        value = value_of(match[1])
        return match[0] if value is None else str(value)

    return TAG.sub(replace, template)


def literal(tag: re.Match[str]) -> str:
    """What renders as the tag's own text."""
    return "{{" + _LITERAL + tag[1] + "}}"
