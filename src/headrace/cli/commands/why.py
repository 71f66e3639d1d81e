"""Says in one sentence what a job waits for, or why it failed.

example:
  headrace why ID
"""

import json

from headrace.cli.console import Args, Parser, for_each
from headrace.client.instance import connect, pool_of
from headrace.formats.jobid import JobID
from headrace.protocol import requests
from headrace.views.ids import shown, with_ids_shown


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the jobs to explain")
    parser.flag(
        "--json", help="print JSON, with separate keys for the root cause, stderr and the estimate"
    )


def run(args: Args) -> int:
    def say(job_id: JobID) -> None:
        facts = pool_of(instance).call(requests.Why(id=job_id))
        facts["why"] = with_ids_shown(facts["why"])
        root_cause = facts["root_cause"] and shown(facts["root_cause"])
        print(
            json.dumps({"id": job_id, "jobid": shown(job_id), **facts, "root_cause": root_cause})
            if args.json
            else facts["why"]
        )

    with connect() as instance:
        return for_each(args.ids, say)
