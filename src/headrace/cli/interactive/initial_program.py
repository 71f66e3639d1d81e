"""Runs the command or shell for which an instance was started or reached."""

import os
import re
import signal
import subprocess
from collections.abc import Callable

from headrace.cli.console import complain
from headrace.model.job.outcome import exit_code_of


def run_initial_program(
    command: list[str], environment: dict[str, str], on_signal: Callable[[], object] = lambda: None
) -> int:
    shell = os.environ.get("SHELL") or "/bin/sh"
    if (
        len(command) == 1
        and re.search(r"[\s;|&<>$]", command[0])
        and not os.path.exists(command[0])
    ):
        command = [shell, "-c", command[0]]
    # The terminal sends these to the program too, and the instance must outlast it.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        process = subprocess.Popen(command or [shell], env=environment)
    except OSError as error:
        complain(f"cannot run {error.filename}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126

    def pass_on(received: int, _: object) -> None:
        on_signal()
        process.send_signal(received)

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    return exit_code_of(process.wait())
