"""Submits one job and stays with it, for `run` and `alloc`."""

import sys

from headrace.cli.console import Args, warn
from headrace.cli.interactive.attachment import Attachment
from headrace.cli.submitting.on_end import submit_follow_up
from headrace.client.instance import Instance, pool_of
from headrace.client.job import Job
from headrace.client.jobspec.paths import PathCheck
from headrace.client.submission import Submission, submit_one
from headrace.model.jobspec.streams import descriptor_named
from headrace.views.ids import shown


def submit_job(args: Args, instance: Instance, submission: Submission) -> Job:
    pool = pool_of(instance)
    job_id = submit_one(pool, submission, warn)
    if args.on_end:
        submit_follow_up(pool.address, args.on_end, submission, [job_id])
    return instance.job(job_id)


def attend(
    args: Args, instance: Instance, job: Job, submission: Submission, stdin_ranks: str | None
) -> int:
    """Returns the job's exit code."""
    if args.verbose:
        print(f"jobid: {shown(job.id)}", file=sys.stderr)
    warnings: list[str] = []
    PathCheck(warnings.append).see(submission.parts)
    return Attachment(
        instance=instance,
        job=job,
        label=args.label_io,
        unbuffered=args.unbuffered,
        feeds_input=args.input is None or descriptor_named(args.input) == 0,
        stdin_ranks=stdin_ranks,
        show_events=args.verbose > 1,
        show_exec=args.verbose > 2,
        until=args.wait_event,
        owns_job=True,
        warnings=warnings,
    ).run()
