"""Queues a script, as a job that holds an instance for its steps."""

import os
from functools import partial
from itertools import chain

from headrace.cli.submitting.rules import stored_file
from headrace.cli.submitting.scripts import as_stored, read_script
from headrace.client.files import naming
from headrace.client.instance import connect, pool_of
from headrace.client.jobspec.building import nest_options
from headrace.client.jobspec.paths import PathCheck
from headrace.client.jobspec.process import os_text
from headrace.client.numbers import numbers_of
from headrace.client.submission import new_throttle, submit_all
from headrace.compat.slurm.commands.main import complain
from headrace.compat.slurm.jobs import environment, values
from headrace.compat.slurm.jobs.directives import Directives, read_sbatch
from headrace.compat.slurm.jobs.options import combined, help_of, read_variables, read_words
from headrace.compat.slurm.jobs.patterns import as_written
from headrace.compat.slurm.jobs.request import Request
from headrace.errors import FormatError, RefusedError
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo, exit_code

_warn = partial(complain, "sbatch", kind="warning")


def main(arguments: list[str]) -> int:
    typed, words = read_words("sbatch", arguments)
    if "help" in typed:
        print(help_of("sbatch", "[SCRIPT [ARGUMENTS]]"))
        return 0
    path, *rest = words or ["-"]
    if "wrap" in typed and words:
        raise FormatError("Script arguments not permitted with --wrap option")
    script = typed["wrap"] + "\n" if "wrap" in typed else read_script(path, _warn)
    with naming(path):
        directives = ("wrap" not in typed and read_sbatch(script)) or Directives({}, [])
    for warning in directives.warnings:
        _warn(warning)
    given = combined(directives.given, read_variables("sbatch", os.environ), typed)
    indexes, throttle = values.array(given["array"]) if "array" in given else ([], None)
    name = "wrap" if "wrap" in typed else "sbatch" if path == "-" else os.path.basename(path)
    output = "slurm-%A_%a.out" if indexes else "slurm-%j.out"
    given = {"job-name": name, "input": os.devnull, "output": output} | given

    with connect() as instance:
        pool = pool_of(instance)
        request = Request(given, _warn, pool)
        request.add_files({}, in_array=bool(indexes), is_script=True)
        if indexes:
            request.facts["last-index"] = indexes[-1][-1]
        if path != "-":
            request.facts["command"] = " ".join(map(os_text, [os.path.abspath(path), *rest]))
        variables = environment.with_commands(environment.exported(given, logs_in=True))
        variables |= environment.of_submitter() | environment.of_options(given)
        submission = request.submission(
            ["{{tmpdir}}/script", *(as_written(os_text(word)) for word in rest)],
            variables | (environment.of_array(indexes) if indexes else {}),
            files={"script": stored_file(as_stored(script, [environment.COMMANDS]), 0o700)},
            shell={"options": nest_options({}, waits=False)},
        )
        PathCheck(_warn).see(submission.parts)
        jobs = (request.element(submission, n) for n in (chain(*indexes) if indexes else [None]))
        ids: list[JobID] = []
        try:
            with pool.borrow() as connection:
                ids += chain(*submit_all(connection, jobs, _warn, new_throttle(throttle)))
        except RefusedError as error:
            raise RefusedError(f"Batch job submission failed: {error}") from None
        first = numbers_of(pool, ids[:1])[ids[0]]
        number = first.array or first.number
        if "parsable" in given or "quiet" not in given:
            print(number if "parsable" in given else f"Submitted batch job {number}", flush=True)
        return max(map(_status, instance.as_completed(ids))) if "wait" in given else 0


def _status(info: JobInfo) -> int:
    """Slurm gives 1 for a job that was ended by a signal."""
    return 1 if info.exception and not info.success else exit_code(info)
