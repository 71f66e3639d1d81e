"""Serves a live page for the instance, on loopback, until you interrupt it.

It prints the page's address. That holds a token, so whoever has it can see and steer your jobs.
It needs `pip install 'headrace[web]'`.

example:
  headrace web --port=8765
"""

from headrace.cli.console import Args, Parser, UsageError, complain
from headrace.client.instance import connect
from headrace.errors import RefusedError


def configure(parser: Parser) -> None:
    text = "listen on this port, and not on any that is free"
    parser.add_argument("--port", metavar="N", type=_port, default=0, help=text)


def run(args: Args) -> None:
    try:
        from headrace.views.web.server import Server
    except ModuleNotFoundError as error:
        raise RefusedError(f"web needs {error.name}; run `pip install 'headrace[web]'`") from None

    with Server(args.port) as server, connect() as instance:
        print(server.address, flush=True)
        complain(f"from another machine, first run `{server.tunnel_command}`; Ctrl-C stops this")
        server.serve(instance)


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and int(text) < 2**16):
        raise UsageError(f"--port must be a number from 0 to 65535, not {text!r}")
    return int(text)
