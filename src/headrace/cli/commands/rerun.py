"""Submits ended jobs again, with the jobs that failed because of them, and prints the new ids.

Each new job replaces its original in dependencies, as a producer of symbols, and in its DAG.

examples:
  headrace rerun f2oLkTLb --mem=8G -t 2h
  headrace rerun --downstream f2oLkTLb
  headrace rerun --failed --dag study
  headrace rerun --stale --dag study --dry-run
"""

import sys

from headrace.cli.console import Args, Parser, UsageError, complain, print_ids, read_ids, warn
from headrace.client.instance import connect, pool_of
from headrace.client.jobspec.options import OPTIONS
from headrace.client.listing import with_details
from headrace.client.reruns import Rerun, Resources, Selection
from headrace.formats.text import plural
from headrace.model.job.info import JobInfo
from headrace.views.fields import MORE_FIELDS
from headrace.views.ids import with_ids_shown

_LABEL_WIDTH = 60


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the ended jobs to submit again")
    parser.flag(
        "--failed", help="rerun all your jobs that failed or timed out and have not been rerun"
    )
    parser.flag("--canceled", help="with --failed, rerun canceled jobs too")
    text = "rerun the jobs of --dag whose input files have changed or whose output files are gone"
    parser.flag("--stale", help=f"{text}, and all that depends on them")
    parser.add_argument(
        "--dag", metavar="NAME", help="with --failed or --stale, choose among the jobs of this DAG"
    )
    parser.flag("--downstream", help="also rerun all that depends on them, even if it succeeded")
    text = "print the ids of the jobs that would be rerun, and on stderr why"
    parser.flag("-n", "--dry-run", help=text)
    parser.flag("--json", help="print the ids as a JSON array")
    parser.flag("--quiet", help="print no ids")
    add = parser.add_argument_group(
        "other resources, but not for the jobs that follow"
    ).add_argument
    for option in map(OPTIONS.__getitem__, Resources.__annotations__):
        add(*option.flags, metavar=option.metavar, help=option.help)


def run(args: Args) -> None:
    selection = _selection(args)
    resources = Resources(
        mem=args.mem,
        time_limit=args.time_limit,
        cores_per_task=args.cores_per_task,
        gpus_per_task=args.gpus_per_task,
    )
    with connect() as instance:
        rerun = Rerun(pool_of(instance), selection, resources)
        for note in rerun.warnings:
            warn(note)
        if args.dry_run:
            previews = list(rerun.preview())
            ids = [job.id for job, _ in previews]
            if not args.quiet:
                with_details(pool_of(instance), [job for job, _ in previews])
                for job, reason in previews:
                    print(with_ids_shown(f"{job.id} ({_label(job)}): {reason}"), file=sys.stderr)
        else:
            ids = list(rerun.submit().values())
        if not args.quiet:
            print_ids(ids, args.json)
        if not ids and args.stale:
            failed = 0 if args.failed else instance.dag(args.dag).status().failed
            hint = f"; --failed reruns the {plural(failed, 'job')} that failed" if failed else ""
            complain(f"nothing is stale{hint}")
        elif not ids:
            complain("nothing has failed")
        elif args.dry_run:
            complain(f"would rerun {plural(len(ids), 'job')}")


def _label(job: JobInfo) -> str:
    """Its name, and what tells it from the other jobs of its sweep."""
    copy = None if job.cc is None else f"copy {job.cc}"
    label = ", ".join(filter(None, (job.name, copy, MORE_FIELDS["params"].value(job))))
    return label if len(label) <= _LABEL_WIDTH else label[: _LABEL_WIDTH - 3] + "..."


def _selection(args: Args) -> Selection:
    if bool(args.ids) == (args.failed or args.stale) or (args.ids and args.dag is not None):
        raise UsageError("give either job ids, or --failed or --stale with perhaps --dag")
    if args.canceled and not args.failed:
        raise UsageError("--canceled goes with --failed")
    if args.stale and args.dag is None:
        raise UsageError("--stale judges the jobs of one DAG; give --dag NAME")
    ids = read_ids(args.ids)
    return Selection(ids, args.failed, args.canceled, args.stale, args.dag, args.downstream)
