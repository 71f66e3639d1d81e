"""Which node each task runs on, in the three spellings of RFC 34.

In memory a task map is the node of each task, by the task's rank.
"""

import json
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from headrace.errors import FormatError
from headrace.formats import idset

MAX_TASKS = idset.MAX_EXPANDED

_PMI = re.compile(r"\(vector((?:,\([0-9]{1,9},[0-9]{1,9},[0-9]{1,9}\))+)\)")


def parse(text: str) -> list[int]:
    try:
        if text.startswith(("[", "{")):
            document = json.loads(text)
            return _from_blocks(document["map"] if isinstance(document, dict) else document)
        if match := _PMI.fullmatch(text):
            triples = re.findall(r"(\d+),(\d+),(\d+)", match[1])
            return _from_blocks([[*map(int, triple), 1] for triple in triples])
        return _from_raw(text)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(
            f"{text!r:.60} is not a task map of at most {MAX_TASKS:,} tasks; "
            "one looks like [[0,2,4,1]], (vector,(0,2,4)) or 0-3;4-7"
        ) from None


def encode(nodes: Sequence[int]) -> str:
    blocks = [[*block, len(list(alike))] for block, alike in groupby(_blocks(nodes))]
    return json.dumps(blocks, separators=(",", ":"))


def encode_pmi(nodes: Sequence[int]) -> str:
    return "(vector,{})".format(",".join("({},{},{})".format(*block) for block in _blocks(nodes)))


def encode_raw(nodes: Sequence[int]) -> str:
    tasks = tasks_by_node(nodes)
    return ";".join(idset.encode(tasks.get(node, ())) for node in range(max(tasks, default=-1) + 1))


def tasks_by_node(nodes: Sequence[int]) -> dict[int, list[int]]:
    tasks: dict[int, list[int]] = {}
    for task, node in enumerate(nodes):
        tasks.setdefault(node, []).append(task)
    return tasks


def _blocks(nodes: Sequence[int]) -> list[list[int]]:
    """The first node, how many nodes, and the tasks on each."""
    blocks: list[list[int]] = []
    for node, run in groupby(nodes):
        tasks = sum(1 for _ in run)
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, tasks):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, tasks])
    return blocks


def _from_blocks(blocks: Any) -> list[int]:
    nodes: list[int] = []
    for first, count, each, repeat in blocks:
        total = len(nodes) + count * each * repeat
        if first < 0 or min(count, each, repeat) < 1 or max(total, first + count) > MAX_TASKS:
            raise ValueError
        nodes += [node for node in range(first, first + count) for _ in range(each)] * repeat
    return nodes


def _from_raw(text: str) -> list[int]:
    placed: list[tuple[int, int]] = []
    for node, tasks in enumerate(text.split(";")):
        placed += ((task, node) for task in idset.parse(tasks, MAX_TASKS - len(placed)))
    placed.sort()
    if any(task != rank for rank, (task, _) in enumerate(placed)):
        raise ValueError
    return [node for _, node in placed]
