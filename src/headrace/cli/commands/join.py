"""Lends this machine to an instance whose configuration has `[provider] listen`, until stopped.

TICKET is a copy of ticket.json from that instance's state directory. Keep it private: whoever
has it is the instance's owner.

example:
  headrace join --cores=8 ticket.json
"""

import os

from headrace.cli.console import Args, Parser, count
from headrace.client.files import naming, read_bytes
from headrace.errors import FormatError
from headrace.protocol.ticket import read_ticket
from headrace.system.daemon import become_watchdog


def configure(parser: Parser) -> None:
    parser.add_argument("ticket", metavar="TICKET", help="the ticket file, or - for standard input")
    parser.add_argument("--name", help="the node's name (default: the host's)")
    parser.add_argument(
        "--cores", type=count, metavar="N", help="claim N cores, and leave tasks unbound"
    )


def run(args: Args) -> None:
    ticket = read_bytes(args.ticket)
    with naming(args.ticket):
        read_ticket(ticket)
    host = args.name or os.uname().nodename
    if not host.isascii() or not host.replace("-", "").replace(".", "").replace("_", "").isalnum():
        raise FormatError(f"{host!r} is not a host's name")
    options = {"host": host} | ({"cores": args.cores, "bind": False} if args.cores else {})
    become_watchdog(ticket, options)
