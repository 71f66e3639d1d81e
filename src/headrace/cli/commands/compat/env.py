"""Prints the shell commands that put a `flux` command on PATH and a `flux` module on PYTHONPATH.

Tools written for Flux then run on Headrace, in this shell and in the jobs that it submits.
With --slurm it is Slurm's commands instead: sbatch, srun, salloc, squeue, sacct, scancel, sinfo
and scontrol.

examples:
  eval "$(headrace compat env)"
  eval "$(headrace compat env --slurm)"
"""

import os
import shlex
import sys

import headrace
from headrace.cli.console import Args, Parser
from headrace.errors import HeadraceError
from headrace.system.variables import COMPAT_VARIABLE, SLURM_PYTHON_VARIABLE


def configure(parser: Parser) -> None:
    parser.flag("--slurm", help="put Slurm's commands on PATH, and not Flux's")


def run(args: Args) -> None:
    shims = os.path.join(os.path.dirname(os.path.abspath(headrace.__file__)), "compat")
    if os.pathsep in shims:
        raise HeadraceError(f"{shims} has a colon in its name, so it cannot be put on PATH")
    variables = {
        "PATH": _in_front(f"{shims}/bin", os.environ.get("PATH", os.defpath)),
        "PYTHONPATH": _in_front(f"{shims}/site", os.environ.get("PYTHONPATH", "")),
        COMPAT_VARIABLE: sys.executable,
    }
    if uri := os.environ.get("HEADRACE_URI"):
        variables["FLUX_URI"] = uri
    if args.slurm:
        search_path = _in_front(f"{shims}/slurm/bin", os.environ.get("PATH", os.defpath))
        variables = {"PATH": search_path, SLURM_PYTHON_VARIABLE: sys.executable}
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    sys.stdout.buffer.write(os.fsencode("".join(lines)))


def _in_front(directory: str, search_path: str) -> str:
    others = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join([directory, *(other for other in others if other != directory)])
