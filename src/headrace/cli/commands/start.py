"""Starts an instance, runs COMMAND or a shell in it, and shuts it down when that ends.

Other commands need no `start`: they bring up your default instance by themselves. Settings are
saved with the state, and hold until a later start gives others. In a batch job, if the state has
a manager already, the job's nodes join it or it hands the state over.

examples:
  headrace start ./pipeline.sh
  headrace start --state ./state --detach
  headrace start --provider=slurm --state ./state --resubmit 5 ./pipeline.sh
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

from headrace.cli.console import Args, Parser, UsageError, complain, warn
from headrace.cli.interactive.initial_program import run_initial_program
from headrace.client.lifetime import NodeChoice, WelcomesNodesError, start_instance, stop_instance
from headrace.client.link.address import Address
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
    text = (
        "in a Slurm batch job: stay until the queue is empty, and go on in up to N more such "
        "jobs, which do not run COMMAND again"
    )
    add("--resubmit", type=int, metavar="N", help=text)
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
    resubmission = None
    if args.resubmit is not None:
        from headrace.cli.resubmitting import Resubmission

        resubmission = Resubmission(args)
    interrupted = threading.Event()
    with _instance(args, interrupted) as address:
        if args.detach:
            print(address.uri)
            return 0
        code = 0
        if resubmission:
            resubmission.queue_next()
        if args.command or not resubmission:
            code = run_initial_program(args.command, _environment(address), interrupted.set)
        if code == 128 + signal.SIGTERM:
            interrupted.set()
        status = resubmission.await_work(address, interrupted) if resubmission else 0
        return code or status


@contextlib.contextmanager
def _instance(args: Args, interrupted: threading.Event) -> Iterator[Address]:
    """A new one, or the one that this batch job's nodes have joined."""
    nodes = NodeChoice(*(getattr(args, name) for name in NodeChoice._fields))
    with contextlib.ExitStack() as stack:
        try:
            address = start_instance(
                args.state, args.config_path, nodes, args.detach, args.multi_user
            )
        except WelcomesNodesError as found:
            if args.detach:
                raise UsageError(f"{found}, or omit --detach to lend it this job's nodes") from None
            from headrace.client.joining import JoinedAllocation

            joined = JoinedAllocation(found.state, found.allocation)
            joined.join()
            stack.callback(joined.leave)
            complain(f"this job's nodes have joined the manager on {found.host}")
            if args.config_path:
                warn(f"{args.config_path} is not used, since that manager has its own settings")
            address = Address(state=found.state.path)
        else:
            if not args.detach:
                stack.callback(_stop, address, interrupted)
        if args.multi_user and (closed := closed_to_others(_what_guests_run())):
            warn(
                f"{closed} is not open to every user, so guests may be unable to run headrace, and "
                "their batch jobs would fail; install Python and headrace where all can read them"
            )
        if args.config_path:
            _warn_of_failing_providers(address)
        yield address


def _warn_of_failing_providers(address: Address) -> None:
    from headrace.client.instance import Instance

    with Instance(address) as instance:
        for provider in instance.providers():
            if provider.failing:
                warn(f"provider {provider.name} fails, and is tried again: {provider.failure}")


def _stop(address: Address, interrupted: threading.Event) -> None:
    with contextlib.suppress(UnreachableError):  # it has already been shut down
        stop_instance(address, interrupted=interrupted.is_set())


def _environment(address: Address) -> dict[str, str]:
    by_state = {} if address.uri else {"HEADRACE_STATE": address.state_dir().path}
    return pointed_at(address.uri, os.environ) | by_state


def _what_guests_run() -> list[str]:
    """The interpreter, its standard library, and this package."""
    return [sys.executable, os.__file__, __file__]
