"""Holds a job's nodes while a command or a shell runs here, whose `srun` starts steps there."""

import contextlib
import os
import signal
import sys
from functools import partial

from headrace.cli.interactive.initial_program import run_initial_program
from headrace.client.instance import connect, pool_of
from headrace.client.job import Job
from headrace.client.jobspec.building import nest_options
from headrace.client.numbers import numbers_of
from headrace.client.submission import submit_one
from headrace.compat.slurm.commands.allocation import entered
from headrace.compat.slurm.commands.main import complain
from headrace.compat.slurm.jobs import environment
from headrace.compat.slurm.jobs.options import combined, help_of, read_variables, read_words
from headrace.compat.slurm.jobs.request import Request
from headrace.errors import HeadraceError, RefusedError

_warn = partial(complain, "salloc", kind="warning")
_PATIENCE_SECONDS = 1  # before it says that the job waits


def main(arguments: list[str]) -> int:
    typed, command = read_words("salloc", arguments)
    if "help" in typed:
        print(help_of("salloc", "[COMMAND [ARGUMENTS]]"))
        return 0
    name = os.path.basename(command[0]) if command else "interactive"
    given = combined({"job-name": name}, read_variables("salloc", os.environ), typed)

    def say(message: str) -> None:
        if "quiet" not in given:
            print(f"salloc: {message}", file=sys.stderr, flush=True)

    with connect() as cluster, contextlib.ExitStack() as stack:
        request = Request(given, _warn, pool := pool_of(cluster))
        request.options["requeue"] = False
        variables = environment.exported(given, logs_in=False) | environment.of_submitter()
        submission = request.submission(
            command or [os.environ.get("SHELL") or "/bin/sh"],
            variables | environment.of_options(given),
            shell={"options": nest_options({}, waits=False, program=False)},
        )
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, lambda received, _: sys.exit(128 + received))
        job = cluster.job(submit_one(pool, request.element(submission, None), _warn))
        stack.callback(_cancel, job)
        number = numbers_of(pool, [job.id])[job.id]
        try:
            job.wait_event("alloc", timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            say(f"Pending job allocation {number}: {job.why()}")
        except RefusedError:
            raise RefusedError(f"Job submit/allocate failed: {job.why()}") from None
        with entered(cluster, job.id, wait=True) as inside:
            say(f"Granted job allocation {number}")
            if "no-shell" in given:
                stack.pop_all()
                return 0
            status = run_initial_program(command, inside)
            say(f"Relinquishing job allocation {number}")
            with contextlib.suppress(HeadraceError):  # it has ended already
                connect(inside["HEADRACE_URI"]).shutdown()
                job.wait()
        return status


def _cancel(job: Job) -> None:
    with contextlib.suppress(RefusedError):
        job.cancel("salloc has ended")
