"""Prints every job's events in commit order, a JSON object a line.

`seq` rises by one from line to line. Keep the last one that you have handled, and pass it as
--after: nothing is missed or repeated, whatever has restarted in between. If events after the
cursor have been purged, that is an error.

example:
  headrace journal --after=1200 --follow
"""

import json

from headrace.cli.console import Args, Parser, count
from headrace.client.instance import connect
from headrace.views.ids import id_writer


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--after", type=count, metavar="SEQ", help="begin after the event with this `seq`"
    )
    parser.flag("-F", "--follow", help="keep printing new events as they happen")
    parser.flag("--json", help="print JSON, which is the default")


def run(args: Args) -> None:
    write_id = id_writer()
    with connect() as instance:
        for seq, job_id, event in instance.journal(args.after, follow=args.follow):
            entry = {"seq": seq, "id": job_id, "jobid": write_id(job_id), **event.to_dict()}
            print(json.dumps(entry, separators=(",", ":")), flush=args.follow)
