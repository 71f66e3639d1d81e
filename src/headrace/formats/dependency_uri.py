"""Dependencies as they are typed, `scheme:value?key=value`, and as jobspec holds them (RFC 26)."""

import re

from headrace.errors import FormatError

SYMBOL_TYPES = {"makes": "out", "needs": "in", "updates": "inout"}


def parse_dependency(uri: str) -> dict[str, str]:
    match = re.fullmatch(r"([A-Za-z][\w.+-]*)(?::([^?]*))?(?:\?(.*))?", uri, re.DOTALL)
    if not match:
        raise FormatError(
            f"{uri!r} is not a dependency; write SCHEME:VALUE, as in afterok:f2oLkTLb"
        )
    dependency = {"scheme": match[1], "value": match[2] or ""}
    if match[3] is not None:
        for pair in re.split("[&;]", match[3]):
            key, equals, value = pair.partition("=")
            if not (key and equals):
                raise FormatError(
                    f"in the dependency {uri!r}, {pair!r} is not of the form KEY=VALUE"
                )
            if key in dependency:
                raise FormatError(f"in the dependency {uri!r}, {key} is given twice")
            dependency[key] = value
    return dependency


def symbol_dependency(verb: str, symbol: str) -> dict[str, str]:
    """For --makes, --needs and --updates. The symbol may bring keys, as in `runs?when=any`."""
    joiner = "&" if "?" in symbol else "?"
    prefix = "" if symbol.startswith("file:/") else "string:"
    return parse_dependency(f"{prefix}{symbol}{joiner}type={SYMBOL_TYPES[verb]}")
