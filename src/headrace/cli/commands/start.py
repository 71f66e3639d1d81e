"""Starts an instance, runs COMMAND or a shell in it, and shuts it down when that ends.

Other commands need no `start`: they bring up your default instance by themselves. Settings are
saved with the state, and hold until a later start gives others.

examples:
  headrace start ./pipeline.sh
  headrace start --state ./state --detach
"""

import contextlib
import os
import signal
import sys
import threading

from headrace.cli.console import Args, Parser, UsageError, warn
from headrace.cli.interactive.initial_program import run_initial_program
from headrace.client.lifetime import NodeChoice, start_instance, stop_instance
from headrace.errors import UnreachableError
from headrace.system.users import closed_to_others
from headrace.system.variables import pointed_at


def configure(parser: Parser) -> None:
    add = parser.add_argument
    text = "keep the state in DIR; without this or --detach, it is temporary"
    add("--state", metavar="DIR", help=text)
    add("--config-path", metavar="FILE", help="read the configuration from this TOML file")
    parser.flag("--detach", help="print the URI and return, leaving the instance running")
    text = "start an agent on each node of the surrounding Slurm or PBS job, or of a Ray cluster"
    add("--provider", choices=("local", "slurm", "pbs", "ray"), help=text)
    parser.flag(
        "--multi-user", help="let other users submit, and run their jobs as them; needs root"
    )
    text = "pose as N nodes, node0 and up, each a real agent with unbound tasks"
    add("-s", "--test-size", type=int, metavar="N", help=text)
    add("--test-cores", type=int, metavar="C", help="give each test node C cores")
    add("--test-gpus", type=int, metavar="G", help="give each test node G GPUs")
    add("--test-sockets", type=int, metavar="S", help="give each test node S sockets")
    parser.take_command()


def run(args: Args) -> int:
    if args.detach and args.command:
        raise UsageError("--detach runs no command; submit it as a job instead")
    nodes = NodeChoice(*(getattr(args, name) for name in NodeChoice._fields))
    address = start_instance(args.state, args.config_path, nodes, args.detach, args.multi_user)
    if args.multi_user and (closed := closed_to_others(_what_guests_run())):
        warn(
            f"{closed} is not open to every user, so guests may be unable to run headrace, and "
            "their batch jobs would fail; install Python and headrace where all can read them"
        )
    if args.detach:
        print(address.uri)
        return 0
    signalled = threading.Event()
    code = 0
    try:
        environment = pointed_at(address.uri, os.environ)
        code = run_initial_program(args.command, environment, signalled.set)
    finally:
        with contextlib.suppress(UnreachableError):  # it has already been shut down
            stop_instance(address, interrupted=signalled.is_set() or code == 128 + signal.SIGTERM)
    return code


def _what_guests_run() -> list[str]:
    """The interpreter, its standard library, and this package."""
    return [sys.executable, os.__file__, __file__]
