"""Shows a job's output from its beginning, feeds it standard input, and exits with its exit code.

Ctrl-C twice cancels the job. Ctrl-C then Ctrl-Z leaves it running.

example:
  headrace job attach ID
"""

from headrace.cli.console import Args, Parser, UsageError, about, complain, is_small_number, read_id
from headrace.cli.interactive.attachment import Attachment
from headrace.client.instance import connect
from headrace.formats import idset, mustache
from headrace.formats.tree import get_path
from headrace.model.jobspec.streams import descriptor_named
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("id", metavar="ID", help="the job's id")
    parser.flag("-l", "--label-io", help="put the task's rank before each line")
    parser.flag("-u", "--unbuffered", help="show output at once, without waiting for whole lines")
    add("-i", "--stdin-ranks", metavar="IDSET", help="send input to these tasks only")
    add("--tail", type=int, metavar="N", help="begin with the last N lines (--tail alone: 10)")
    parser.make_value_optional("--tail", "--tail=10", is_small_number)
    parser.flag("--read-only", help="pass on neither input nor signals")
    add("-w", "--wait-event", metavar="NAME", help="detach at this event")
    parser.flag("-E", "--show-events", "-v", "--verbose", help="show the job's events on stderr")
    parser.flag("-X", "--show-exec", help="show the job's exec events on stderr")


def run(args: Args) -> int:
    job_id = read_id(args.id)
    ranks = None if args.stdin_ranks == "all" else args.stdin_ranks
    idset.parse_ranges(ranks or "")
    if args.tail is not None and not 0 <= args.tail < 2**31:
        raise UsageError("--tail must be a number of lines")
    with connect() as instance, about(job_id):
        job = instance.job(job_id)
        path = get_path(job.jobspec(), "attributes.system.shell.options.output.stdout.path")
        if path and descriptor_named(path) is None:
            path = mustache.render(path, dict.fromkeys(("id", "jobid"), shown(job_id)).get)
            complain(f"the job's output goes to {path}")
        return Attachment(
            instance=instance,
            job=job,
            label=args.label_io,
            unbuffered=args.unbuffered,
            read_only=args.read_only,
            stdin_ranks=ranks,
            show_events=args.show_events,
            show_exec=args.show_exec,
            until=args.wait_event,
            tail=args.tail,
        ).run()
