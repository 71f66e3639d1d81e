"""Shows a job's events.

example:
  headrace job eventlog -f json ID
"""

from headrace.cli.console import Args, Parser, about, read_id
from headrace.cli.display.events import EventWriter, add_event_flags, read_events
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    add_event_flags(parser)
    parser.flag("-F", "--follow", help="keep printing new events until the job is inactive")


def run(args: Args) -> None:
    job_id, writer = read_id(args.id), EventWriter(args)
    with connect() as instance, about(job_id):
        for event in read_events(instance.job(job_id), args.path, args.follow):
            writer.write(event)
