"""Draws your running jobs as a tree, with the jobs of batch and alloc jobs below them.

Leaves with the same label are drawn once, as in 4*[solve]. Formats are those of `headrace jobs`.

examples:
  headrace pstree -a
  headrace pstree --parent-label='{name} {instance.stats}'
"""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from headrace.cli.console import Args, Parser, about, comma_list, count, read_id
from headrace.cli.display.nested import fields_in, holds_instance, within
from headrace.cli.display.table import Table
from headrace.client import listing
from headrace.client.job import Job
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.model.job.info import JobInfo
from headrace.model.job.states import PENDING
from headrace.views.fields import Field
from headrace.views.ids import shown

_DETAILS = {
    "default": "{id.f58:>12} {username:<8.8} {status_abbrev:>2.2} {ntasks:>6} {nnodes:>6h} "
    "{runtime!F:>8h}",
    "progress": "{id.f58:>12} {ntasks:>6} {instance.stats.total:>6} {instance.progress!P:>5} "
    "{instance.utilization!P:>5} {instance.gpu_utilization!P:>5} {runtime!H:>10}",
    "resources": "{id.f58:>12} {nnodes:>6h} {instance.resources.all.ncores:>5} "
    "{instance.resources.all.ngpus:>5} {instance.utilization!P:>5} {instance.gpu_utilization!P:>5}",
    "stats": "{id.f58:>12} {instance.stats:^25} {runtime!H:>10}",
}
# Before a child, before the last child, and below each of the two.
_LINES = {
    (False, False): ("├── ", "└── ", "│   ", "    "),
    (False, True): ("├─", "└─", "│ ", "  "),
    (True, False): ("|-- ", "`-- ", "|   ", "    "),
    (True, True): ("|-", "`-", "| ", "  "),
}


class _Branch(NamedTuple):
    label: str
    details: str
    children: list["_Branch"]
    jobs: list[str]  # the ids of those that it stands for


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="draw just these jobs")
    parser.flag("-a", "--all", help="draw jobs in all states, with their status")
    add("-f", "--filter", action="append", metavar="STATE,...", help="draw jobs in these states")
    text = "draw at most N jobs of each instance (default: 1000), or with 0 all"
    add("-c", "--count", type=count, default=1000, metavar="N", help=text)
    add("-L", "--level", type=count, default=2**31, metavar="N", help="go at most N instances deep")
    add("-o", "--label", metavar="FORMAT", help="the label of a job (default: {name})")
    add("--parent-label", metavar="FORMAT", help="the label of a job that has jobs below it")
    parser.flag("-p", "--parent-ids", help="put the id before such a label")
    text = "the same as --details=default"
    add("-x", "--extended", dest="details", action="store_const", const="default", help=text)
    add("-d", "--details", "--detail", choices=_DETAILS, help="show these columns before the tree")
    add("--detail-format", metavar="FORMAT", help="show columns of your own before the tree")
    parser.flag("-n", "--no-header", help="print no heading above those columns")
    parser.flag("-X", "--no-combine", help="draw every leaf")
    add("--skip-root", choices=("yes", "no"), help="whether to leave out the instance itself")
    parser.flag("-l", "--long", help="do not cut lines to the terminal's width")
    parser.flag("-C", "--compact", help="draw narrow branches")
    parser.flag("--ascii", help="draw with ASCII")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    with closing(ConnectionPool(Address())) as pool:
        *_, details = _tables(args, pool)
        tops = _branches(args, pool, _named(pool, args.ids) or _listed(args, pool), 0)
    if args.json:
        print(json.dumps({"children": list(map(_as_json, tops))}))
        return
    heading = details.heading() + " " if details.names else ""
    if args.skip_root == "no" or not (args.skip_root or args.ids or heading):
        tops = [_Branch(".", " " * len(heading), tops, [])]
    plain = args.ascii or "utf" not in sys.stdout.encoding.lower()
    width = None if args.long else shutil.get_terminal_size((0, 0)).columns or None
    lines = [heading.rstrip()] if heading and not args.no_header else []
    lines += (line for top in tops for line in _drawn(top, "", "", _LINES[plain, args.compact]))
    for line in lines:
        print(line if width is None or len(line) <= width else line[: width - 1] + "+")


def _tables(args: Args, pool: ConnectionPool) -> tuple[Table, Table, Table]:
    """For the label of a leaf, for that of a parent, and for the details."""
    find = fields_in(pool)
    status = find("status_abbrev").value
    coarse = Field("ST", lambda job: "PD" if job.state in PENDING else status(job))
    leaf = args.label or ("{name}:{status_abbrev}" if args.all else "{name}")
    parent = "{id.f58} " * args.parent_ids + (args.parent_label or args.label or "{name}")
    return (
        Table(leaf, lambda name: coarse if name == "status_abbrev" else find(name)),
        Table(parent, find),
        Table(args.detail_format or _DETAILS.get(args.details, ""), find),
    )


def _listed(args: Args, pool: ConnectionPool) -> list[JobInfo]:
    states = comma_list(args.filter) or (["active", "inactive"] if args.all else ["running"])
    pages = listing.list_pages(pool, args.count or None, {"states": states})
    return [job for page in pages for job in page]


def _branches(args: Args, pool: ConnectionPool, jobs: list[JobInfo], level: int) -> list[_Branch]:
    leaf, parent, details = _tables(args, pool)
    found: dict[object, _Branch] = {}
    for job in jobs:
        children = []
        if level < args.level and holds_instance(job):
            for inner in within(pool, job, shown(job.id)):
                children = _branches(args, inner, _listed(args, inner), level + 1)
        label = (parent if children or (job.running and holds_instance(job)) else leaf).row(job)
        columns = details.row(job) + " " if details.names else ""
        key = job.id if children or columns or args.no_combine else label
        found.setdefault(key, _Branch(label, columns, children, [])).jobs.append(shown(job.id))
    return list(found.values())


def _named(pool: ConnectionPool, texts: list[str]) -> list[JobInfo]:
    jobs = []
    for job_id in map(read_id, texts):
        with about(job_id):
            jobs.append(Job(pool, job_id).info())
    return jobs


def _drawn(branch: _Branch, before: str, below: str, lines: tuple[str, ...]) -> Iterator[str]:
    label = f"{len(branch.jobs)}*[{branch.label}]" if branch.jobs[1:] else branch.label
    yield branch.details + before + label
    for child in branch.children:
        last = child is branch.children[-1]
        yield from _drawn(child, below + lines[last], below + lines[2 + last], lines)


def _as_json(branch: _Branch) -> dict[str, Any]:
    children = list(map(_as_json, branch.children))
    return {"label": branch.label, "jobids": branch.jobs, "children": children}
