"""Shows resources, the queue, DAGs and jobs, live. The keys are in the footer; q quits.

example:
  headrace top --interval=5s
"""

import os

from headrace.cli.console import Args, Parser, UsageError
from headrace.client.instance import connect
from headrace.errors import RefusedError
from headrace.formats import duration


def configure(parser: Parser) -> None:
    parser.add_argument(
        "-i", "--interval", metavar="FSD", default="1s", help="the time between updates, such as 5s"
    )


def run(args: Args) -> int:
    interval_seconds = duration.parse(args.interval)
    if not 0.1 <= interval_seconds <= 3600:
        raise UsageError(f"--interval must be from 0.1s to 1h, not {args.interval}")
    # Textual draws on standard error.
    if not all(map(os.isatty, (0, 1, 2))) or os.environ.get("TERM") == "dumb":
        raise RefusedError("top needs a terminal; use `headrace jobs` or `headrace report` instead")

    from headrace.views.terminal.app import Top

    with connect() as instance:
        app = Top(instance, interval_seconds)
        app.run()
    return app.return_code or 0
