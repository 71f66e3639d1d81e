"""Nested dictionaries addressed by dotted paths, such as `attributes.system.duration`."""

from typing import Any

from headrace.errors import FormatError

Tree = dict[str, Any]

MAX_DEPTH = 64


def get_path(tree: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(tree, dict) or key not in tree:
            return default
        tree = tree[key]
    return tree


def set_path(tree: Tree, path: str, value: Any) -> None:
    *parents, last = keys = path.split(".")
    if len(keys) > MAX_DEPTH:
        raise FormatError(f"the key {path!r:.60} is nested more than {MAX_DEPTH} levels deep")
    if not all(keys):
        raise FormatError(f"{path!r} is not a key; keys look like name or group.name")
    for key in parents:
        tree = tree.setdefault(key, {})
        if not isinstance(tree, dict):
            raise FormatError(f"cannot set {path}: {key} holds a value, not a mapping")
    tree[last] = value


def copied(value: Any, depth: int = 0) -> Any:
    """Like `copy.deepcopy` for JSON's types, and quicker to import and to run."""
    if depth > MAX_DEPTH:
        raise FormatError(f"a value is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {key: copied(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copied(item, depth + 1) for item in value]
    return value


def count_values(value: Any) -> int:
    if isinstance(value, dict | list):
        return 1 + sum(map(count_values, value.values() if isinstance(value, dict) else value))
    return 1


def merged(tree: Tree, changes: Tree) -> Tree:
    """A copy of `tree` with `changes` laid over it, level by level. None removes a key."""
    result = dict(tree)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            before = result.get(key)
            result[key] = merged(before if isinstance(before, dict) else {}, value)
        else:
            result[key] = value
    return result
