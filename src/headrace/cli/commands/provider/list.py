"""Lists each provider with its nodes, its allocations, queued and running, and its latest failure.

example:
  headrace provider list --json
"""

import json
import time
from dataclasses import asdict

from headrace.cli.console import Args, Parser
from headrace.cli.display.columns import print_columns
from headrace.client.cluster import AllocationInfo, ProviderInfo
from headrace.client.instance import connect
from headrace.formats import duration
from headrace.formats.text import plural, printable

_HEADINGS = ["PROVIDER", "TYPE", "NODES", "MAX", "WANTED", "RUNNING", "QUEUED"]


def configure(parser: Parser) -> None:
    parser.flag("-n", "--no-header", help="print no heading")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    with connect() as instance:
        providers = instance.providers()
    if args.json:
        print(json.dumps({"providers": list(map(asdict, providers))}))
        return
    print_columns([_HEADINGS] * (not args.no_header) + list(map(_row, providers)), text_columns=2)
    if details := [line for provider in providers for line in _details(provider)]:
        print("", *map(printable, details), sep="\n")


def _row(provider: ProviderInfo) -> list[str]:
    running = sum(allocation.running for allocation in provider.allocations)
    counts = provider.nnodes, provider.max_nodes or "-", provider.wanted_nodes, running
    return [provider.name, provider.type, *map(str, (*counts, len(provider.allocations) - running))]


def _details(provider: ProviderInfo) -> list[str]:
    lines = list(map(_describe, provider.allocations))
    if provider.failed_at:
        since = time.strftime("%b%d-%H:%M", time.localtime(provider.failed_at))
        lines.append(f"{'fails' if provider.failing else 'failed'} ({since}): {provider.failure}")
    return [f"{provider.name}: {line}" for line in lines]


def _describe(allocation: AllocationInfo) -> str:
    nodes = plural(allocation.nnodes, "node")
    if not allocation.running:
        return f"{allocation.id} is queued for {nodes}"
    text = f"{allocation.id} has {nodes} up"
    if allocation.expiration:
        left = max(0, round(allocation.expiration - time.time()))
        text += f", for another {duration.encode(left)}"
    return text
