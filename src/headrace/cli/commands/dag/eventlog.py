"""Shows the events of all a DAG's jobs in commit order, between `dag-open` and `dag-close`.

example:
  headrace dag eventlog study
"""

from headrace.cli.console import Args, Parser
from headrace.cli.display.events import EventWriter, add_event_flags
from headrace.client.instance import connect
from headrace.model.job.eventlog import Event


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the DAG")
    add_event_flags(parser, with_path=False)


def run(args: Args) -> None:
    writer = EventWriter(args)
    with connect() as instance:
        dag = instance.dag(args.name)
        status = dag.status()
        writer.write(Event(status.t_open, "dag-open", {"name": status.name}))
        closing = [Event(status.t_closed, "dag-close")] if status.t_closed else []
        for _, job_id, event in dag.events():
            if closing and event.timestamp > closing[0].timestamp:
                writer.write(closing.pop())
            writer.write(event, job_id)
        for event in closing:
            writer.write(event)
