"""Prints banks and users with their shares, their decayed usage and their fair-share factor.

Usage is in core-seconds. Among jobs of equal urgency, those with the higher factor go first.

example:
  headrace shares --json
"""

import json
from dataclasses import asdict

from headrace.cli.console import Args, Parser, complain
from headrace.cli.display.columns import print_columns
from headrace.client.instance import connect, pool_of
from headrace.client.shares import shares_from
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    parser.flag("-n", "--no-header", help="print no heading")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    with connect() as instance:
        reply = pool_of(instance).call(requests.DescribeShares())
    shares = shares_from(reply)
    if reply["shares"] is None:
        complain("fair share is off; a [fair-share] table in the configuration turns it on")
    if args.json:
        print(json.dumps({"shares": list(map(asdict, shares))}))
        return
    lines = [] if args.no_header else [["BANK", "USER", "SHARES", "USAGE", "FACTOR"]]
    depths: dict[str | None, int] = {None: -1}
    for share in shares:
        depth = depths.setdefault(share.bank, depths[share.parent] + 1)
        factor = "-" if share.factor is None else f"{share.factor:.6f}"
        names = ["  " * depth + (share.bank or "-"), share.user or "-"]
        lines.append([*names, str(share.shares), f"{share.usage:.1f}", factor])
    print_columns(lines, text_columns=2)
