"""Copies the instance's state, as it is at one moment, to a new directory. Jobs and submits go on.

To restore it, start on the copy. Jobs that were running then fail or use a retry, and pending ones
run, even if the original has run them since.

examples:
  headrace backup ~/backups/monday
  headrace start --detach --state ~/backups/monday
"""

import os

from headrace.cli.console import Args, Parser, UsageError, warn
from headrace.client.backup import back_up, back_up_nests
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool


def configure(parser: Parser) -> None:
    parser.add_argument(
        "destination", metavar="DEST", help="the directory to make, which must not exist yet"
    )
    parser.add_argument(
        "--state", metavar="DIR", help="back up the instance of this state directory"
    )


def run(args: Args) -> None:
    if not args.destination:
        raise UsageError("DEST is empty; name a new directory")
    address, destination = Address(state=args.state), os.path.abspath(args.destination)
    nests = None
    if running := address.dial():
        running.close()
    else:
        nests = _without_a_manager(address, destination)
    notes = back_up(ConnectionPool(address), destination) if nests is None else back_up_nests(nests)
    for note in notes:
        warn(note)


def _without_a_manager(address: Address, destination: str) -> list[tuple[str, str]] | None:
    """Copies a stopped instance directly, since starting its manager would run pending jobs."""
    from headrace.server.instance.backup import back_up_stopped
    from headrace.server.instance.offline import InUseError

    try:
        return back_up_stopped(address.state_dir(), destination)
    except InUseError:  # a manager is just starting
        return None
