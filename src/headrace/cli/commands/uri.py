"""Prints the URI of an instance, for HEADRACE_URI or `connect`.

TARGET is a path of the ids of batch or alloc jobs, in which `.` is this instance, `..` the one
around it, and a leading `/` the outermost. It may also be pid:PID, for a process's instance.
A URI works only on its instance's own host. From elsewhere, use `headrace proxy`.

examples:
  headrace uri --wait ID
  headrace uri ..
"""

import os
from contextlib import closing

from headrace.cli.console import Args, Parser, UsageError, about, read_id
from headrace.client.files import read_bytes
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.client.nesting.reaching import find_nest, is_within_reach
from headrace.errors import RefusedError
from headrace.protocol import requests
from headrace.system.variables import PARENTS_VARIABLE


def configure(parser: Parser) -> None:
    parser.add_argument("target", metavar="TARGET", help="which instance, as described above")
    parser.flag("--wait", help="wait until the job's instance has started")
    parser.flag("--local", help="print a local:// URI, as it always does")


def run(args: Args) -> None:
    target, _, query = args.target.partition("?")
    scheme, _, path = target.partition(":") if ":" in target else ("jobid", "", target)
    wishes = set(filter(None, query.split("&")))
    if other := wishes - {"wait", "local"} or {scheme} - {"jobid", "pid", "local"}:
        raise UsageError(f"{min(other)!r} is not offered in a target; see `headrace uri --help`")
    if not path:  # as from a variable that is not set
        raise UsageError("the target is empty; give a job's id, or `.` for this instance")
    if scheme == "jobid":
        print(_follow(path, args.wait or "wait" in wishes))
    else:
        print(_of_process(path) if scheme == "pid" else target)


def _follow(path: str, wait: bool) -> str:
    uris = os.environ.get(PARENTS_VARIABLE, "").split()[::-1]
    with closing(ConnectionPool(address := Address())) as pool:
        uris.append(address.uri or pool.call(requests.Describe())["uri"])
    if path.startswith("/"):
        del uris[1:]
    for step in path.split("/"):
        if step == "..":
            uris = uris[:-1] or uris
        elif step not in ("", "."):
            uris.append(_of_job(uris[-1], read_id(step), wait))
    return uris[-1]


def _of_job(uri: str, job_id: int, wait: bool) -> str:
    with closing(ConnectionPool(Address(uri))) as pool, about(job_id):
        nest = find_nest(pool, job_id, wait)
        if not (nest and nest["active"]):
            raise RefusedError(
                "the job has no running instance; only one of `batch` or `alloc` has, "
                "and --wait waits for it"
            )
        if not is_within_reach(nest):
            raise RefusedError(f"its URI on {nest['host']} is of no use here; use `headrace proxy`")
        return str(nest["uri"])


def _of_process(pid: str) -> str:
    if not pid.isdecimal():
        raise UsageError(f"{pid!r} is not a process id")
    for entry in os.fsdecode(read_bytes(f"/proc/{pid}/environ")).split("\0"):
        if entry.startswith("HEADRACE_URI="):
            return entry.partition("=")[2]
    raise RefusedError(f"process {pid} does not run in an instance")
