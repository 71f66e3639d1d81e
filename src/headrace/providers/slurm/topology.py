"""Reads the levels above the node from `scontrol show topology`.

Leaf switches are the level `switch`, those above them `switch1`, and so on. With the block and ring
plug-ins, the levels are `block` and `ring`.
"""

from collections.abc import Sequence

from headrace.config.groups import Levels
from headrace.providers.slurm.commands import Slurm

_LEVEL_OF_KEY = {"SwitchName": "switch", "BlockName": "block", "RingName": "ring"}


def find_topology(slurm: Slurm, clusters: Sequence[str] = ()) -> Levels:
    """With several clusters, a group's name begins with its cluster's."""
    levels: dict[str, dict[str, str]] = {}
    for cluster in clusters or [""]:
        text = slurm.run("scontrol", *[f"--clusters={cluster}"] * bool(cluster), "show", "topology")
        prefix = f"{cluster}:" if clusters[1:] else ""
        for level, groups in parse_topology(text).items():
            levels.setdefault(level, {}).update((prefix + name, n) for name, n in groups.items())
    return levels


def parse_topology(text: str) -> Levels:
    levels: dict[str, dict[str, str]] = {}
    for line in text.splitlines():
        fields = dict(word.split("=", 1) for word in line.split() if "=" in word)
        key = next((key for key in _LEVEL_OF_KEY if key in fields), None)
        if key and (nodes := fields.get("Nodes", "(null)")) != "(null)":
            height = fields.get("Level", "0")
            level = _LEVEL_OF_KEY[key] + ("" if height == "0" else height)
            levels.setdefault(level, {})[fields[key]] = nodes
    return levels
