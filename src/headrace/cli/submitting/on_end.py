"""`--on-end`: a small job that waits for the submitted ones, and then runs `cli.notify`.

Being a job, it is on disk, runs as its user, and is launched once at most.
"""

import argparse
import contextlib
from collections.abc import Sequence

from headrace.cli.console import Parser, warn
from headrace.client.jobspec.building import build_template
from headrace.client.jobspec.process import inherited_environment, os_text, working_directory
from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.client.submission import Submission, submit_all
from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.model.job.urgency import DEFAULT
from headrace.model.jobspec.parts import JobspecParts


def add_on_end_flag(parser: Parser) -> None:
    text = "a shell command to run once all have ended; see $HEADRACE_END_RESULT and _WHY"
    parser.add_argument("--on-end", metavar="COMMAND", type=_command, help=text)


def submit_follow_up(
    address: Address, command: str, model: Submission, ids: Sequence[JobID]
) -> None:
    """`model` is one of the jobs, whose queue and account it shares."""
    from headrace.system.daemon import python_command  # slow to import, and most submits need none

    system = model.parts.template["attributes"]["system"]
    template = build_template(
        {
            "name": "on-end",
            "queue": system.get("queue"),
            "bank": system.get("bank"),
            "cwd": "/",  # a directory that has gone may be the very news
            "input": "/dev/null",
            "dependencies": "afterany:" + ",".join(job_id.dec for job_id in ids),
            # Not in its arguments, where a {{tag}} would be filled in for the wrong job.
            "attributes": {"user.on-end": {"command": command, "cwd": working_directory()}},
        }
    )
    parts = JobspecParts(
        template, inherited_environment(), python_command("headrace.entry", "on-end")
    )
    try:
        with contextlib.closing(Connection(address)) as connection:
            list(submit_all(connection, [Submission(parts, max(model.urgency, DEFAULT))], warn))
    except RefusedError as error:
        warn(f"the --on-end command will not run, since its job of one core was refused: {error}")


def _command(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the command is empty")
    return os_text(text)
