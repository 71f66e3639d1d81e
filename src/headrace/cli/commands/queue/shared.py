"""What the `queue` commands share."""

import json
from dataclasses import asdict

from headrace.cli.console import Args, Parser, UsageError, comma_list
from headrace.client.cluster import QueueInfo
from headrace.client.instance import connect, pool_of
from headrace.client.link.connection import deadline_after
from headrace.formats import duration
from headrace.formats.text import printable
from headrace.protocol import requests


def add_queue_choice(parser: Parser) -> None:
    parser.add_argument("names", nargs="*", metavar="QUEUE", help="the names of the queues")
    parser.add_argument(
        "-q", "--queue", action="append", metavar="QUEUE", help="the same as naming QUEUE"
    )
    parser.flag("-a", "--all", help="act on every queue")
    parser.flag("-v", "--verbose", help="count each queue's jobs too")
    parser.flag("--json", help="print JSON")


def add_switch_flags(parser: Parser, with_reason: bool) -> None:
    add_queue_choice(parser)
    parser.flag("--quiet", help="print only errors")
    parser.set_defaults(message="")
    if with_reason:
        text = "give a reason, which is shown to the users whom it affects"
        parser.add_argument("-m", "--message", metavar="REASON", help=text)


def names_in(args: Args) -> list[str]:
    return comma_list([*args.names, *(args.queue or ())])


def switch(args: Args, **state: bool) -> None:
    names = names_in(args)
    with connect() as instance:
        known = [queue.name for queue in instance.queues()]
        is_disabling = state.get("enabled") is False
        if known == [""] and is_disabling and not (args.queue or args.message):
            names, args.message = [], " ".join(args.names)  # without queues, the words are a reason
        if known[1:] and not (names or args.all):
            raise UsageError(f"name a queue, or give --all; there are {', '.join(known)}")
        instance.set_queues(*names, reason=args.message or "", **state)
        if not args.quiet:
            print_status(args, instance.queues(*names), *state)


def print_status(args: Args, queues: list[QueueInfo], *aspects: str) -> None:
    if args.json:
        print(json.dumps({"queues": list(map(asdict, queues))}))
        return
    for queue in queues:
        lines = []
        if "enabled" in aspects:
            state = "enabled" if queue.enabled else "disabled"
            lines.append(f"Job submission is {state}{_because(queue.disable_reason)}")
        if "started" in aspects:
            lines.append(f"Scheduling is {scheduling_of(queue)}{_because(queue.stop_reason)}")
        if args.verbose:
            lines.append(f"{queue.pending} pending jobs, {queue.running} running")
        for line in lines:
            print(printable(f"{queue.name}: {line}" if queue.name else line))


def scheduling_of(queue: QueueInfo) -> str:
    if queue.started and queue.blocked:
        return f"stopped ({queue.blocked})"
    return "started" if queue.started else "stopped"


def _because(reason: str | None) -> str:
    return f": {reason}" if reason else ""


def add_wait_flags(parser: Parser) -> None:
    parser.add_argument("-t", "--timeout", metavar="DURATION", help="give up after this long")
    parser.add_argument("-q", "--queue", metavar="QUEUE", help="wait only for this queue's jobs")


def wait_for_queue(args: Args, idle: bool) -> None:
    deadline = deadline_after(duration.parse(args.timeout) if args.timeout else None)
    with connect() as instance:
        try:
            pool_of(instance).call(requests.Drain(queue=args.queue, idle=idle), deadline=deadline)
        except TimeoutError:
            state = "running" if idle else "active"
            raise TimeoutError(f"timed out after {args.timeout}: jobs are still {state}") from None
