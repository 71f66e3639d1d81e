"""Fuzzes each target in a process of its own, and exits 1 if anything was found."""

import argparse
import multiprocessing
import re
import sys
from pathlib import Path

from fuzz.worker import TARGETS, work


def fuzz(name: str, seconds: int, directory: Path) -> tuple[int, list[Path]]:
    """How often the target ran, and the inputs on which it failed."""
    found, log = directory / "found", directory / "log"
    for folder in (found, directory / "corpus"):
        folder.mkdir(parents=True, exist_ok=True)
    for old in found.iterdir():
        old.rename(directory / "corpus" / old.name)  # so it is found again, unless it is fixed
    # Forked, since instrumenting the package takes seconds.
    worker = multiprocessing.get_context("fork").Process(
        target=work, args=(name, seconds, directory)
    )
    worker.start()
    worker.join()
    runs = re.search(rb"number_of_executed_units: *(\d+)", log.read_bytes())
    return int(runs[1]) if runs else 0, sorted(found.iterdir()) or [log] * bool(worker.exitcode)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=30, help="for each target (30)")
    parser.add_argument("--directory", type=Path, default=Path("build/fuzz"))
    args = parser.parse_args()
    if unknown := set(args.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)!r}; known: {', '.join(TARGETS)}")
    if args.seconds < 1:
        parser.error("--seconds must be 1 or more")
    failed = False
    for name in args.targets or TARGETS:
        runs, findings = fuzz(name, args.seconds, args.directory / name)
        print(f"{name:<14}{runs:>10,} runs", *findings, sep="\n    ", flush=True)
        failed |= bool(findings)
    if failed:
        print("Each target's log has the tracebacks. Keep a mended input in fuzz/findings/TARGET/.")
    return int(failed)


sys.exit(main())
