"""Templates such as `out.{{id}}.txt` in arguments, paths and variables."""

import re
from collections.abc import Callable

_TAG = re.compile(r"\{\{([\w.]+)\}\}")


def render(template: str, value_of: Callable[[str], object]) -> str:
    """Fills in each tag. One for which `value_of` gives None stays as it is."""
    if "{{" not in template:
        return template

    def replace(match: re.Match[str]) -> str:
        value = value_of(match[1])
        return match[0] if value is None else str(value)

    return _TAG.sub(replace, template)
