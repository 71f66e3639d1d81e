"""Changes jobs that wait, which keep their place and their dependents, or a running job's duration.

The keys are mem, cores-per-task, gpus-per-task, duration, retries, throttle, queue, name, project
and bank. Name the jobs, or select many. If any refuses a change, none is changed.

examples:
  headrace update f2oLkTLb duration=+30m
  headrace update f2oLkTLb mem=8G cores-per-task=4
  headrace update --dag=study --name=fit retries=2 throttle=50
"""

import json

from headrace.cli.console import Args, Parser, UsageError, about, complain, key_and_value, read_id
from headrace.client.instance import connect
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.formats.tree import Tree
from headrace.model.jobspec.updates import resolve_updates


def configure(parser: Parser) -> None:
    add = parser.add_argument
    text = "the jobs' ids, and then the changes, such as duration=+1h or mem=8G"
    add("words", nargs="+", metavar="ID|KEY=VALUE", help=text)
    add("-u", "--user", help="all pending jobs of this user: a name, a uid or `all`")
    add("--dag", metavar="NAME", help="all pending jobs of the latest DAG of this name")
    add("--name", help="all pending jobs with this name")
    parser.flag("-n", "--dry-run", help="print the updates as JSON, and change nothing")
    parser.flag("-v", "--verbose", help="say what was updated")
    parser.flag("--wait", help="has no effect, as it always waits; for compatibility with Flux")


def run(args: Args) -> None:
    words, selects = args.words, (args.user, args.dag, args.name) != (None, None, None)
    # The last word is a change in any case, so that a forgotten `=` is not taken for an id.
    count = next((n for n, word in enumerate(words) if "=" in word), len(words) - 1)
    changes, ids = dict(map(key_and_value, words[count:])), list(map(read_id, words[:count]))
    if selects == bool(ids):
        raise UsageError("give the changes, and either the jobs' ids or --user, --dag or --name")
    updates = _update_one(args, ids[0], changes) if len(ids) == 1 else _update(args, ids, changes)
    if args.dry_run:
        print(json.dumps(updates))
    elif args.verbose:
        for path, value in updates.items():
            complain(f"updated {path} to {value}")


def _update_one(args: Args, job_id: JobID, changes: dict[str, str]) -> Tree:
    with connect() as instance, about(job_id):
        job = instance.job(job_id)
        updates = resolve_updates(changes, lambda: job.info().duration)
        return updates if args.dry_run else job.update(**updates)


def _update(args: Args, ids: list[JobID], changes: dict[str, str]) -> Tree:
    updates = resolve_updates(changes, None)
    with connect() as instance:
        count = instance.update(
            updates, ids or None, user=args.user, dag=args.dag, name=args.name, dry_run=args.dry_run
        )
    complain(f"{'would update' if args.dry_run else 'updated'} {plural(count, 'job')}")
    return updates
