"""Runs one target under libFuzzer, which ends the process when it is done."""

import contextlib
import io
import os
import random
import traceback
from pathlib import Path

import atheris

# It would name every module on stderr.
with contextlib.redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["headrace"]):
    from fuzz.targets import TARGETS, known_inputs

from fuzz.mutation import TreeMutator

_OPTIONS = {"max_len": 8192, "len_control": 0, "timeout": 20, "rss_limit_mb": 1500}


def work(name: str, seconds: int, directory: Path) -> None:
    log = os.open(directory / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(log, stream)
    inputs = known_inputs(name)
    for label, data in inputs.items():
        (directory / "corpus" / label).write_bytes(data)
    mutate_tree = TreeMutator(inputs.values())

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        chance = random.Random(seed)
        changed = mutate_tree(data, chance) if chance.random() < 0.8 else b""
        return changed if 0 < len(changed) <= most_bytes else atheris.Mutate(data, most_bytes)

    def run(data: bytes) -> None:
        """Goes on after a failure, and keeps one input for each place where that happens."""
        try:
            TARGETS[name](data)
        except Exception as error:
            if not (path := directory / "found" / _place_of(error)).exists():
                path.write_bytes(data)
                traceback.print_exc()

    options = _OPTIONS | {"max_total_time": seconds, "artifact_prefix": f"{directory}/found/"}
    flags = [f"-{key}={value}" for key, value in options.items()]
    arguments = ["fuzz", "-print_final_stats=1", *flags, str(directory / "corpus")]
    atheris.Setup(arguments, run, custom_mutator=mutate)
    atheris.Fuzz()


def _place_of(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "/lib/python" not in frame.filename][-1]
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
