"""Changes JSON by its values and text by its words, since changed bytes seldom parse."""

import json
import re
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

_NUMBERS = (0, 1, 2, 3, 8, -1, 255, 256, 10**6, 2**31 - 1, 2**31, 2**32, 2**63, 2**64, 10**400)
_ODD_VALUES = (
    *(None, True, False, [], {}, [[]], [None], {"": {}}, 0.0, 1.0, 0.5, 1e-320, 1e12, 1e308),
    *("", " ", "\0", "\n", "\udc80", "\ud800", "é", "²", "٣", "inf", "1+", "2-8", "1,3", "{{id}}"),
    *_NUMBERS,
)
_ODD_WORDS = (*map(str, _NUMBERS), "9" * 5000, "1e999", "nan", "inf", "²", "٣", "\0", "[" * 2000)
_WORD = re.compile(r"[0-9]+|[^\W\d]+|.", re.DOTALL)

Place = tuple[Any, Any]  # a list or a mapping, and an index or a key of it


class TreeMutator:
    """Its material is the parts of the seeds, and values at the edges of their types."""

    def __init__(self, seeds: Iterable[bytes]) -> None:
        self._texts = [seed.decode(errors="replace") for seed in seeds]
        self._words = [word for text in self._texts for word in _WORD.findall(text)]
        trees = [tree for text in self._texts if (tree := _tree(text))]
        # Each with the path of its parent, so that it can be put where it means something.
        self._parts = [
            (path, key, json.dumps(holder[key]))
            for tree in trees
            for path, (holder, key) in _places(tree, "")
        ]

    def __call__(self, data: bytes, chance: Random) -> bytes:
        text = data.decode(errors="replace")
        if not (self._parts and (tree := _tree(text))):
            return self._reworded(text, chance).encode()
        for _ in range(chance.choice((1, 1, 2, 3))):
            if places := list(_places(tree, "")):
                self._change(*chance.choice(places), chance)
        return json.dumps(tree).encode()

    def _change(self, path: str, place: Place, chance: Random) -> None:
        (holder, key), way = place, chance.randrange(8)
        if way == 0:
            del holder[key]
        elif way == 1:
            holder[key] = json.loads(json.dumps(chance.choice(_ODD_VALUES)))
        elif way == 2 and isinstance(holder[key], str):
            holder[key] = self._reworded(holder[key], chance)
        elif way in (2, 3) and type(holder[key]) in (int, float):
            holder[key] = chance.choice(_NUMBERS)
        elif way == 4:
            holder[key] = json.loads(chance.choice(self._parts)[2])
        else:
            siblings = [part for part in self._parts if part[0] == path]
            _, name, value = chance.choice(siblings or self._parts)
            if isinstance(holder, dict):
                holder[str(name)] = json.loads(value)
            else:
                holder[key : key + way % 2] = [json.loads(value)]

    def _reworded(self, text: str, chance: Random) -> str:
        words = _WORD.findall(text)
        start = chance.randrange(len(words) + 1)
        new = chance.choice((self._words, self._words, _ODD_WORDS, self._texts, [""]))
        words[start : start + chance.randrange(3)] = [chance.choice(new)]
        return "".join(words)


def _tree(text: str) -> Any:
    try:
        tree = json.loads(text) if text.count("[") + text.count("{") < 400 else None
    except ValueError:
        return None
    return tree if isinstance(tree, dict | list) else None


def _places(tree: Any, path: str) -> Iterator[tuple[str, Place]]:
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield path, (tree, key)
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key], f"{path}.{key if isinstance(key, str) else ''}")
