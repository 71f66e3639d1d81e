"""Prints the hosts of jobs or of the instance, and combines lists of hosts.

A SOURCE is a job's id, a hostlist, `instance`, `avail`, `local` (the surrounding job, or else the
instance) or `-` (standard input, the default).

example:
  mpirun --host "$(headrace hostlist -l --slots)" ./solve
"""

import json
import os
import re
from collections import Counter

from headrace.cli.console import Args, Parser, about, read_id
from headrace.client.files import read_text
from headrace.client.instance import connect
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats import hostlist, idset
from headrace.model.resources.rset import ResourceSet

_OF_THE_INSTANCE = ("instance", "avail", "available")
_JOB = re.compile(r"self|[fƒ][1-9A-HJ-NP-Za-km-z]+|[0-9]+")


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "sources", nargs="*", metavar="SOURCE", help="where the hosts come from, as described above"
    )
    parser.flag("-l", "--local", help="make `local` the default source")
    parser.flag("-e", "--expand", help="print every host, instead of a hostlist")
    text = "with --expand, put S between the hosts (default: a space)"
    add("-d", "--delimiter", default=" ", metavar="S", help=text)
    parser.flag("--slots", help="print HOST:CORES for each host, as `mpirun --host` takes them")
    parser.flag("-c", "--count", help="print the number of hosts")
    text = "keep only the hosts at these indices; -IDS counts from the end"
    add("-n", "--nth", metavar="IDS", help=text)
    add("-F", "--find", metavar="HOSTS", help="print the indices of these hosts")
    text = "keep only the first N hosts, or with -N the last N"
    add("-L", "--limit", type=int, metavar="N", help=text)
    text = "leave out these hosts, or the hosts at these indices"
    add("-x", "--exclude", action="append", metavar="HOSTS|IDS", help=text)
    parser.flag("-S", "--sort", help="sort the hosts")
    parser.flag("-u", "--union", "--unique", help="print each host once, sorted")
    parser.flag("-i", "--intersect", help="keep the hosts that are in every source")
    parser.flag("-m", "--minus", help="keep the hosts that are only in the first source")
    parser.flag("-X", "--xor", help="keep the hosts that are in an odd number of sources")
    parser.flag("-f", "--fallback", help="take a word that is not a job's id for a host")
    parser.flag("-q", "--quiet", help="print nothing, and exit 1 if there is no host")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> int:
    local = "self" if "FLUX_JOB_ID" in os.environ else "instance"
    named = args.sources or ["local" if args.local else "-"]
    sources = [local if source == "local" else source for source in named]
    hosts = _narrowed(args, _combined(args, [_read(source, args.fallback) for source in sources]))
    if args.quiet:
        return not hosts
    if args.find:
        if missing := set(wanted := hostlist.parse(args.find)).difference(hosts):
            raise RefusedError(f"{min(missing)} is not among the hosts")
        print(*map(hosts.index, wanted))
    elif args.count:
        print(len(hosts))
    elif args.slots:
        cores = sum(map(_cores_by_host, sources), Counter[str]())
        slots = {host: cores[host] for host in hosts}
        print(json.dumps(slots) if args.json else ",".join(f"{h}:{n}" for h, n in slots.items()))
    elif args.json:
        print(json.dumps(hosts))
    elif args.expand:
        print(args.delimiter.replace("\\n", "\n").replace("\\t", "\t").join(hosts))
    else:
        print(hostlist.encode(hosts))
    return 0


def _read(source: str, fallback: bool) -> list[str]:
    if source in ("-", "stdin"):
        if os.isatty(0):
            raise FormatError("name a source, such as `instance` or a job's id, or pipe hosts in")
        return hostlist.parse(",".join(read_text("-").split()))
    if source in _OF_THE_INSTANCE:
        with connect() as instance:
            nodes = instance.nodes()
        return [n.host for n in nodes if source == "instance" or (n.online and not n.drained)]
    if not _JOB.fullmatch(source):
        return hostlist.parse(source)
    try:
        with connect() as instance, about(job_id := read_id(source)):
            return hostlist.parse(instance.job(job_id).info().nodelist or "")
    except (UnknownJobError, FormatError):
        if fallback:
            return [source]
        raise


def _cores_by_host(source: str) -> Counter[str]:
    if source not in _OF_THE_INSTANCE and not _JOB.fullmatch(source):
        raise RefusedError(f"--slots needs a job or the instance as its source, not {source}")
    with connect() as instance:
        if source in _OF_THE_INSTANCE:
            return Counter({node.host: node.ncores for node in instance.nodes()})
        with about(job_id := read_id(source)):
            held = ResourceSet.from_dict(instance.job(job_id).resource_set())
    return Counter(share.host for share in held.nodes for _ in share.cores)


def _combined(args: Args, lists: list[list[str]]) -> list[str]:
    in_lists = Counter(host for hosts in lists for host in set(hosts))
    hosts = [host for hosts in lists for host in hosts]
    if args.intersect:
        hosts = [host for host, count in in_lists.items() if count == len(lists)]
    elif args.xor:
        hosts = [host for host, count in in_lists.items() if count % 2]
    elif args.minus:
        hosts = [host for host in lists[0] if in_lists[host] == 1]
    elif args.union:
        hosts = list(in_lists)
    in_order = args.sort or args.union or args.intersect or args.xor
    return sorted(hosts, key=hostlist.natural_order) if in_order else hosts


def _narrowed(args: Args, hosts: list[str]) -> list[str]:
    for text in args.exclude or ():
        dropped = set(idset.parse(text) if idset.resembles(text) else hostlist.parse(text))
        hosts = [host for index, host in enumerate(hosts) if dropped.isdisjoint((index, host))]
    if args.nth:
        sign = -1 if args.nth.startswith("-") else 1
        try:
            indices = range(len(hosts))
            kept = {indices[sign * index] for index in idset.parse(args.nth.removeprefix("-"))}
            hosts = [hosts[index] for index in sorted(kept)]
        except IndexError:
            raise FormatError(f"--nth={args.nth} reaches past the {len(hosts)} hosts") from None
    if args.limit is not None:
        hosts = hosts[: args.limit] if args.limit >= 0 else hosts[args.limit :]
    return hosts
