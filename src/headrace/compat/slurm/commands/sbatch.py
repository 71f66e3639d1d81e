"""Queues a script as a `headrace batch` job that has a number."""

import argparse
import os
import shlex

from headrace.cli.commands import batch
from headrace.cli.console import Parser
from headrace.cli.submitting.copies import Planner
from headrace.cli.submitting.nests import nest_submission
from headrace.cli.submitting.rules import stored_file
from headrace.client.files import read_text
from headrace.client.instance import connect, pool_of
from headrace.client.numbers import numbers_of
from headrace.client.submission import new_throttle, submit_all
from headrace.compat.slurm.commands.main import complain
from headrace.compat.slurm.jobs.directives import read_sbatch
from headrace.errors import FormatError
from headrace.formats.directives import runnable


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("sbatch", allow_abbrev=False)
    parser.add_argument("--wrap")
    parser.add_argument("--parsable", action="store_true")
    parser.add_argument("--hold", "-H", action="store_true")
    for short, name in zip("NnctJoea", _NAMES, strict=True):
        parser.add_argument(f"-{short}", f"--{name}", dest=name)
    parser.add_argument("script", nargs=argparse.REMAINDER)
    given = parser.parse_args(arguments)
    path, *rest = given.script or ["-"]
    script = runnable(given.wrap + "\n" if given.wrap else read_text(path))
    lines = [f"#SBATCH --{n}={shlex.quote(v)}" for n in _NAMES if (v := getattr(given, n))]
    header = [line for line in script.split("\n") if line.startswith("#SBATCH")]
    name = "wrap" if given.wrap else "sbatch" if path == "-" else os.path.basename(path)
    sbatch = read_sbatch("\n".join([f"#SBATCH -J {shlex.quote(name)}", *header, *lines]))
    assert sbatch
    if sbatch.warnings:
        raise FormatError(sbatch.warnings[0])
    batch.configure(flags := Parser("sbatch", ""))
    words = ["--output=slurm-{{id.dec}}.out", "--input=/dev/null", *["--urgency=0"] * given.hold]
    args = flags.parse([*words, *sbatch.words, "{{tmpdir}}/script", *rest])
    files = {"script": stored_file(script.encode(), 0o700)}
    planner = Planner(lambda each: nest_submission(each, waits=True, files=files, slurm={}))
    with connect() as instance, pool_of(instance).borrow() as connection:
        submissions = (planned.submission for planned in planner.copies(args))
        first, *_ = submit_all(connection, submissions, _warn, new_throttle(args.throttle))
        number = numbers_of(pool_of(instance), first[:1])[first[0]].number
    print(number if given.parsable else f"Submitted batch job {number}")
    return 0


def _warn(message: str) -> None:
    complain("sbatch", message, "warning")


_NAMES = ("nodes", "ntasks", "cpus-per-task", "time", "job-name", "output", "error", "array")
