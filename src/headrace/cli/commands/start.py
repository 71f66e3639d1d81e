"""Starts an instance, runs COMMAND or a shell in it, and shuts it down when that ends.

Other commands need no `start`: they bring up your default instance by themselves. Settings are
saved with the state, and hold until a later start gives others.

examples:
  headrace start ./pipeline.sh
  headrace start --state ./state --detach
"""

import os
import re
import signal
import subprocess

from headrace.cli.console import Args, Parser, UsageError, complain
from headrace.client.instance import Instance
from headrace.client.lifetime import NodeChoice, start_instance


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("--state", metavar="DIR", help="keep the jobs here (default: nowhere, unless --detach)")
    add("--config-path", metavar="FILE", help="a TOML configuration")
    parser.flag("--detach", help="print the URI and return, leaving the instance running")
    add("-s", "--test-size", type=int, metavar="N", help="pose as N nodes, with unbound tasks")
    add("--test-cores", type=int, metavar="C", help="each node claims C cores")
    add("--test-gpus", type=int, metavar="G", help="each node claims G GPUs")
    add("--test-sockets", type=int, metavar="S", help="each node claims S sockets")
    parser.take_command()


def run(args: Args) -> int:
    if args.detach and args.command:
        raise UsageError("--detach runs no command; submit it as a job instead")
    nodes = NodeChoice(*(getattr(args, name) for name in NodeChoice._fields))
    address = start_instance(args.state, args.config_path, nodes, args.detach)
    if args.detach:
        print(address.uri)
        return 0
    with Instance(address, owned=True):
        return _run_initial_program(args.command, os.environ | {"HEADRACE_URI": address.uri or ""})


def _run_initial_program(command: list[str], environment: dict[str, str]) -> int:
    shell = os.environ.get("SHELL") or "/bin/sh"
    if (
        len(command) == 1
        and re.search(r"[\s;|&<>$]", command[0])
        and not os.path.exists(command[0])
    ):
        command = [shell, "-c", command[0]]
    # The terminal sends these to the program too, and the instance must outlast it.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        process = subprocess.Popen(command or [shell], env=environment)
    except OSError as error:
        complain(f"cannot run {error.filename}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: process.send_signal(received))
    code = process.wait()
    return code if code >= 0 else 128 - code
