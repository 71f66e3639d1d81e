"""Queues a script that runs in an instance of its own, over the resources that it is given.

The script is stored now. Lines such as `# flux: -N4` in it are options, which those given here
override. Without such lines, its `#SBATCH` lines are read, and it has Slurm's commands and
variables. The job lasts until the script and all the jobs that it submitted have ended.

Output goes to flux-{{id}}.out, or with --output=none is captured. The flags that place tasks
(--cores, --tasks-per-node, --tasks-per-core, --taskmap) belong on the commands in the script.

examples:
  headrace batch -N4 -t 2h ./pipeline.sh input.dat
  headrace batch -n8 --wrap headrace run -n8 ./solve
"""

import os
import shlex
from typing import Any

from headrace.cli.console import Args, Parser, UsageError, warn
from headrace.cli.submitting.bulk import submit_copies
from headrace.cli.submitting.copies import Planner
from headrace.cli.submitting.flags import add_bulk_flags
from headrace.cli.submitting.nests import add_nest_flags, nest_submission
from headrace.cli.submitting.on_end import add_on_end_flag
from headrace.cli.submitting.rules import stored_file
from headrace.cli.submitting.scripts import as_stored, read_script
from headrace.cli.submitting.slurm_scripts import SlurmScript, slurm_directives
from headrace.client.files import naming
from headrace.client.jobspec.process import os_text
from headrace.client.submission import Submission
from headrace.compat.slurm.jobs.directives import Directives
from headrace.compat.slurm.jobs.environment import COMMANDS
from headrace.errors import FormatError
from headrace.formats.directives import read_directives

_DEFAULT_OUTPUT = "flux-{{id}}.out"


def configure(parser: Parser) -> None:
    parser.keeps_words = True
    add_nest_flags(parser)
    add_bulk_flags(parser)
    add_on_end_flag(parser)
    parser.flag(
        "--wrap", help="take the words, or standard input, as the commands of a shell script"
    )


def run(args: Args) -> int:
    source, script, arguments = _script(args)
    args, sbatch = _with_directives(args, source, script)
    args.command = ["{{tmpdir}}/script", *arguments]
    captures = args.output in ("none", "kvs")
    args.output = None if captures else args.output
    files = {"script": stored_file(as_stored(script, [COMMANDS] if sbatch else ()), 0o700)}
    own = {"name": "batch" if source == "stdin" else os_text(os.path.basename(source))}
    own |= {"input": os.devnull, "output": _DEFAULT_OUTPUT}

    def translated(flags: Args, written: dict[str, Any]) -> Submission:
        defaults = own | {key: value for key, value in written.items() if value is not None}
        if captures:
            del defaults["output"]
        return nest_submission(flags, waits=True, defaults=defaults, files=files)

    if sbatch:
        return submit_copies(args, SlurmScript(args, sbatch.given, translated))
    return submit_copies(args, Planner(lambda flags: translated(flags, {})))


def _script(args: Args) -> tuple[str, str, list[str]]:
    """The script's name, its text and its arguments."""
    if args.wrap and args.command:
        # One word is a command line for the shell, and several are a program and its arguments.
        line = args.command[0] if len(args.command) == 1 else shlex.join(args.command)
        return os.path.basename(line.split()[0] if line.split() else "batch"), line + "\n", []
    path, *arguments = args.command or ["-"]
    return "stdin" if path == "-" else path, read_script(path, warn), arguments


def _with_directives(args: Args, source: str, script: str) -> tuple[Args, Directives | None]:
    parser = Parser("headrace batch", "")
    configure(parser)
    words: list[str] = []
    with naming(source):
        directives = read_directives(script)
        sbatch = None if directives else slurm_directives(script)
        for line, found in directives:
            try:
                if stray := parser.parse(found).command:
                    raise UsageError(f"{stray[0]!r} is not an option")
            except UsageError as error:
                raise FormatError(f"line {line}: {error}") from None
            words += found
    if sbatch:
        for warning in sbatch.warnings:
            warn(f"{source}: {warning}")
    args = parser.parse([*words, *args.given])
    del args.given
    return args, sbatch
