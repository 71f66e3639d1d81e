"""The program of an `--on-end` job: tells the user's command how the awaited jobs ended."""

import os
import subprocess
import sys

from headrace.cli.console import complain, read_id
from headrace.client.instance import Instance, connect, pool_of
from headrace.client.listing import jobs_by_id
from headrace.errors import HeadraceError
from headrace.formats.jobid import JobID
from headrace.formats.text import printable, to_bytes
from headrace.model.job.info import JobInfo, exit_code
from headrace.model.job.outcome import describe_end, exit_code_of
from headrace.system.variables import revealed
from headrace.views.ids import shown, with_ids_shown

_MOST_EXPLAINED = 20


def main() -> int:
    try:
        return _notify()
    except (HeadraceError, OSError) as error:
        complain(f"the --on-end command was not run: {error}")
        return 1


def _notify() -> int:
    with connect() as instance:
        attributes = instance.job(read_id("self")).jobspec()["attributes"]
        (awaited,) = attributes["system"]["dependencies"]
        variables, report = _news(instance, list(map(JobID, awaited["value"].split(","))))
    wish = attributes["user"]["on-end"]
    directory = to_bytes(wish["cwd"])
    status = subprocess.run(
        [b"/bin/sh", b"-c", to_bytes(wish["command"])],
        input=to_bytes(report),
        cwd=directory if os.path.isdir(directory) else None,
        env=revealed(os.environ)
        | {f"HEADRACE_END_{k}": os.fsdecode(to_bytes(v)) for k, v in variables.items()},
    ).returncode
    return exit_code_of(status)


def _news(instance: Instance, ids: list[JobID]) -> tuple[dict[str, str], str]:
    """The variables speak of the first job that did not complete, or else of the last."""
    jobs = [job for job in jobs_by_id(pool_of(instance), ids) if job]
    failed = [job for job in jobs if not job.success]
    job = failed[0] if failed else jobs[-1] if jobs else None
    job_id = job.id if job else ids[-1]
    lines = [_why(instance, each) for each in failed[:_MOST_EXPLAINED] or jobs[-1:]]
    lines = lines or [f"{shown(job_id)} has ended, and has been purged"]
    # A job that has been purged may have been the one that failed.
    known = job if failed or len(jobs) == len(ids) else None
    variables = {
        "ID": shown(job_id),
        "NAME": printable(job.name) if job else "",
        "RESULT": str(known.result) if known else "UNKNOWN",
        "CODE": str(exit_code(known)) if known else "",
        "WHY": lines[0],
        "JOBS": str(len(ids)),
        "FAILED": str(len(failed)),
    }
    if unexplained := len(failed[_MOST_EXPLAINED:]):
        lines.append(f"and {unexplained} more did not complete")
    if len(ids) > 1:
        lines.insert(0, f"{len(jobs) - len(failed)} of {len(ids)} jobs completed")
    return variables, "".join(line + "\n" for line in lines)


def _why(instance: Instance, job: JobInfo) -> str:
    try:
        return with_ids_shown(instance.job(job.id).why())
    except HeadraceError:  # as after a purge; a shorter notice is better than none
        return with_ids_shown(f"{job.id} {describe_end(job.exception, job.waitstatus)}")


if __name__ == "__main__":  # as version 0.1 stored it; see `headrace.entry`
    sys.exit(main())
