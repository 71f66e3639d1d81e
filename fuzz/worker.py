"""Runs one target under libFuzzer: `python -m fuzz.worker TARGET SECONDS DIRECTORY`."""

import random
import sys
import traceback
from pathlib import Path

import atheris

name, seconds, directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])

with atheris.instrument_imports(include=["headrace"]):
    from fuzz.targets import TARGETS, known_inputs

from fuzz.mutation import TreeMutator  # noqa: E402

target = TARGETS[name]
inputs = known_inputs(name)
mutate_tree = TreeMutator(inputs.values())
places: set[str] = set()


def run(data: bytes) -> None:
    """Goes on after a failure, and keeps one input for each place where that happens."""
    try:
        target(data)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [
            f for f in frames if Path(f.filename).parent.name == "fuzz" or "headrace" in f.filename
        ][-1]
        place = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if place not in places:
            places.add(place)
            (directory / "found" / place).write_bytes(data)
            traceback.print_exc()


def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
    chance = random.Random(seed)
    changed = mutate_tree(data, chance) if chance.random() < 0.8 else None
    return changed if changed and len(changed) <= most_bytes else atheris.Mutate(data, most_bytes)


for label, data in inputs.items():
    (directory / "corpus" / label).write_bytes(data)
options = {
    "max_total_time": seconds,
    "max_len": 8192,
    "len_control": 0,
    "timeout": 20,
    "rss_limit_mb": 1500,
    "print_final_stats": 1,
    "artifact_prefix": f"{directory}/found/",
}
flags = [f"-{key}={value}" for key, value in options.items()]
atheris.Setup([sys.argv[0], *flags, str(directory / "corpus")], run, custom_mutator=mutate)
atheris.Fuzz()
