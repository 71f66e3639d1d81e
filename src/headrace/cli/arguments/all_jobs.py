"""What `job killall` and `job raiseall` share."""

from collections.abc import Callable

from headrace.cli.console import Args, Parser, complain, for_each
from headrace.client.instance import connect
from headrace.client.job import Job
from headrace.formats.text import plural


def add_all_flags(parser: Parser) -> None:
    parser.add_argument("-u", "--user", help="choose this user's jobs, or with `all` every user's")
    parser.flag("-f", "--force", help="really do it")


def act_on_all(args: Args, states: list[str], act: Callable[[Job], object]) -> int:
    with connect() as instance:
        ids = [str(job["id"]) for job in instance.select([], states=states, user=args.user)]
        if not args.force:
            complain(f"this would reach {plural(len(ids), 'job')}; give --force to go ahead")
            return 0
        return for_each(ids, lambda job_id: act(instance.job(job_id)))
