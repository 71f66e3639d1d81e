"""Queues a script that runs in an instance of its own, over the resources that it is given.

The script is stored now. Lines such as `# flux: -N4` in it are options, which those given here
override. Without such lines, its `#SBATCH` lines are read. The job lasts until the script and all
the jobs that it submitted have ended.

Output goes to flux-{{id}}.out, or with --output=none is captured. The flags that place tasks
(--cores, --tasks-per-node, --tasks-per-core, --taskmap) belong on the commands in the script.

examples:
  headrace batch -N4 -t 2h ./pipeline.sh input.dat
  headrace batch -n8 --wrap headrace run -n8 ./solve
"""

import os
import shlex

from headrace.cli.console import Args, Parser, UsageError, warn
from headrace.cli.submitting.bulk import submit_copies
from headrace.cli.submitting.copies import Planner
from headrace.cli.submitting.flags import add_bulk_flags
from headrace.cli.submitting.nests import add_nest_flags, nest_submission
from headrace.cli.submitting.on_end import add_on_end_flag
from headrace.cli.submitting.rules import stored_file
from headrace.client.files import naming, read_text
from headrace.client.jobspec.process import working_directory
from headrace.client.submission import Submission
from headrace.compat.slurm.jobs.directives import Sbatch, read_sbatch
from headrace.errors import FormatError
from headrace.formats.directives import broken_continuations, read_directives, runnable
from headrace.formats.text import to_bytes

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
    args = _with_directives(args, source, script)
    args.job_name = args.job_name or ("batch" if source == "stdin" else os.path.basename(source))
    args.output = None if args.output in ("none", "kvs") else args.output or _DEFAULT_OUTPUT
    args.input = args.input or os.devnull
    args.command = ["{{tmpdir}}/script", *arguments]
    files = {"script": stored_file(to_bytes(runnable(script)), 0o700)}

    def translated(flags: Args) -> Submission:
        return nest_submission(flags, waits=True, files=files)

    return submit_copies(args, Planner(translated))


def _script(args: Args) -> tuple[str, str, list[str]]:
    """The script's name, its text and its arguments."""
    if args.wrap and args.command:
        # One word is a command line for the shell, and several are a program and its arguments.
        line = args.command[0] if len(args.command) == 1 else shlex.join(args.command)
        return os.path.basename(line.split()[0] if line.split() else "batch"), line + "\n", []
    path, *arguments = args.command or ["-"]
    if path == "-" and os.isatty(0):
        raise UsageError("name a script, give --wrap and a command, or pipe a script in")
    source, script = "stdin" if path == "-" else path, read_text(path)
    if "\0" in script or not script.strip():
        binary = "is a program, not a script; give --wrap (or, if it is text, save it as UTF-8)"
        raise FormatError(f"{source} {binary if script.strip() else 'is empty'}")
    for line in broken_continuations(script):
        warn(f"{source}: line {line}: spaces follow the backslash, so the line does not continue")
    return source, script, arguments


def _with_directives(args: Args, source: str, script: str) -> Args:
    parser = Parser("headrace batch", "")
    configure(parser)
    words: list[str] = []
    with naming(source):
        directives = read_directives(script)
        sbatch = None if directives else read_sbatch(script)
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
    args = parser.parse([*(sbatch.words if sbatch else words), *args.given])
    del args.given
    if sbatch:
        args.env = [*(args.env or ()), *_slurm_variables(args, sbatch)]
    return args


def _slurm_variables(args: Args, sbatch: Sbatch) -> list[str]:
    """SLURM_JOB_ID is left out: srun and mpirun would think that they are in an allocation."""
    variables = {
        "SLURM_SUBMIT_DIR": working_directory().replace("$", "$$"),
        "SLURM_ARRAY_TASK_ID": args.cc and "{cc}",
        "SLURM_NTASKS": _as_run(args.ntasks, "--ntasks", sbatch, sbatch.ntasks),
        "SLURM_CPUS_PER_TASK": _as_run(
            args.cores_per_task, "--cores-per-task", sbatch, sbatch.cpus
        ),
    }
    return [f"{name}={value}" for name, value in variables.items() if value]


def _as_run(value: str | None, flag: str, sbatch: Sbatch, written: int | None) -> object:
    """The script's own number, unless the command line has overridden it."""
    return written if f"{flag}={value}" in sbatch.words else value
