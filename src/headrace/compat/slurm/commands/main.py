"""Runs one of Slurm's commands. A failure is a line `NAME: error: ...`, and the status is 1."""

import os
import sys
from importlib import import_module

from headrace.cli.console import prepare_streams
from headrace.compat.slurm.jobs.cluster import turn_to_cluster
from headrace.errors import HeadraceError

NAMES = ("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "sinfo", "scontrol")
VERSION = "23.02.0"  # clients parse this, and choose their options by it


def main(name: str, arguments: list[str]) -> int:
    prepare_streams()
    try:
        try:
            return _run(name, arguments)
        finally:
            sys.stdout.flush()
    except (HeadraceError, TimeoutError) as error:
        complain(name, str(error))
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would fail to flush it again
        if isinstance(error, BrokenPipeError):
            return 141
        complain(name, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if os.environ.get("HEADRACE_DEBUG"):
            raise
        complain(name, f"internal error: {error!r}; set HEADRACE_DEBUG=1 for the details")
    return 1


def complain(name: str, message: str, kind: str = "error") -> None:
    print(f"{name}: {kind}: {message}", file=sys.stderr, flush=True)


def _run(name: str, arguments: list[str]) -> int:
    if arguments[:1] in (["--version"], ["-V"]):
        print(f"slurm {VERSION}")
        return 0
    if name != "srun":  # only a step goes to the instance of the job around it
        turn_to_cluster()
    return int(import_module(f"headrace.compat.slurm.commands.{name}").main(arguments) or 0)
