"""Nested dictionaries addressed by dotted paths, such as `attributes.system.duration`."""

from typing import Any

from headrace.errors import FormatError

Tree = dict[str, Any]


def get_path(tree: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(tree, dict) or key not in tree:
            return default
        tree = tree[key]
    return tree


def set_path(tree: Tree, path: str, value: Any) -> None:
    *parents, last = keys = path.split(".")
    if not all(keys):
        raise FormatError(f"{path!r} is not a key; keys look like name or group.name")
    for key in parents:
        tree = tree.setdefault(key, {})
        if not isinstance(tree, dict):
            raise FormatError(f"cannot set {path}: {key} holds a value, not a mapping")
    tree[last] = value


def copied(value: Any) -> Any:
    """Like `copy.deepcopy` for JSON's types, and quicker to import and to run."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list | tuple) else value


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
