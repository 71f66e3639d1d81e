"""Where a batch system's commands run: on this machine, or with `ssh/login.py` on another."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket
from headrace.system.variables import SLURM_JOB_VARIABLE, without_our_slurm

COMMAND_SECONDS = 60
# Variables with these prefixes would give our commands the options of some other job or step.
_FOREIGN = ("SLURM_", "SRUN_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SALLOC_", SLURM_JOB_VARIABLE)


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def checked(self, program: str) -> str:
        if self.code:
            raise HeadraceError(f"{program} failed: {' '.join(self.stderr.split())}")
        return self.stdout


class Site:
    is_remote = False

    def __init__(self, directory: str, python: str | None = None) -> None:
        self.directory = directory  # for the allocations' logs
        self.python = os.path.expanduser(python) if python else sys.executable  # of its nodes
        self.userid = os.geteuid()

    def open(self, ticket: Ticket) -> Ticket:
        """Comes before each round of commands. Returns the ticket that this site's nodes need."""
        return ticket

    def close(self) -> None:
        pass

    def run(
        self, command: Sequence[str], stdin: str = "", variables: Mapping[str, str] | None = None
    ) -> Outcome:
        """Raises HeadraceError if the command cannot start, or does not end."""
        return run_command(command, stdin, own_environment() | dict(variables or {}))

    def start(self, command: Sequence[str], stdin: str, variables: Mapping[str, str]) -> None:
        """Leaves a command running, with its output in the site's `restarts.log`."""
        log = shlex.quote(os.path.join(self.directory, "restarts.log"))
        script = f'exec 3<&0; "$@" <&3 >>{log} 2>&1 &'
        self.run(["sh", "-c", script, "sh", *command], stdin, variables).checked(command[0])

    def for_nodes(self, command: Iterable[str]) -> list[str]:
        """The command, with the Python of the site's nodes in the place of ours."""
        return [self.python if word == sys.executable else word for word in command]

    def name_of(self, path: str) -> str:
        """What a message calls one of the site's files."""
        return path


def own_environment() -> dict[str, str]:
    variables = {key: value for key, value in os.environ.items() if not key.startswith(_FOREIGN)}
    return variables | {"PATH": without_our_slurm(variables.get("PATH", os.defpath))}


def run_command(command: Sequence[str], stdin: str, environment: Mapping[str, str]) -> Outcome:
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=COMMAND_SECONDS,
            start_new_session=True,
        )
    except OSError as error:
        raise HeadraceError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise HeadraceError(f"{command[0]} did not answer in {COMMAND_SECONDS} s") from None
    return Outcome(done.returncode, done.stdout, done.stderr)


def exec_with_ticket(command: Iterable[str], ticket: Ticket) -> str:
    """The end of a shell script, which keeps the ticket's secret out of any command line."""
    text = msgspec.json.encode(ticket).decode()
    return f"exec {shlex.join(command)} <<'TICKET'\n{text}\nTICKET\n"
