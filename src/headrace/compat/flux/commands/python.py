"""Runs Headrace's Python, with the `flux` module on its path. --get-path prints that path.

example:
  flux python workflow.py
"""

import os
import sys

from headrace.cli.console import Args, Parser

_SITE = os.path.normpath(os.path.join(__file__, "../../../site"))


def configure(parser: Parser) -> None:
    parser.take_command()


def run(args: Args) -> None:
    if args.command == ["--get-path"]:
        print(_SITE)
        return
    search_path = os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")]))
    os.execve(
        sys.executable, [sys.executable, *args.command], os.environ | {"PYTHONPATH": search_path}
    )
