"""Runs a command once on each node, beside the jobs there, and exits with the largest exit code.

It is a job that takes no cores, so it starts at once on a busy node. Only the instance's owner may
use it. A rank that does not exist gives the exit code 68.

examples:
  headrace exec -l uptime
  headrace exec --jobid=ID -r 0 nvidia-smi
"""

import os

from headrace.cli.console import Args, Parser, UsageError, about, complain, read_id, warn
from headrace.cli.interactive.attachment import Attachment
from headrace.client.instance import Instance, connect, pool_of
from headrace.client.jobspec.jobspec import Jobspec, parts_of
from headrace.client.submission import Submission, submit_one
from headrace.errors import RefusedError
from headrace.formats import idset
from headrace.model.job.urgency import DEFAULT


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("-r", "--rank", default="all", metavar="IDSET", help="run on these ranks (default: all)")
    add("-x", "--exclude", default="", metavar="IDSET", help="leave out these ranks")
    add(
        "-j", "--jobid", metavar="ID", help="run on this job's nodes, which ranks then count from 0"
    )
    add("-d", "--dir", help="the working directory (default: the current one)")
    parser.flag("-l", "--label-io", help="put the node's rank before each line")
    parser.flag("-n", "--noinput", help="pass on no standard input")
    parser.flag("-v", "--verbose", help="show the job's events on stderr")
    parser.flag("-q", "--quiet", help="do not warn of nodes that are left out")
    parser.take_command()


def run(args: Args) -> int:
    if not args.command:
        raise UsageError("name a command to run, as in `headrace exec hostname`")
    with connect() as instance:
        nodes = {node.rank: node for node in instance.nodes()}
        offered = _of_job(instance, args.jobid) if args.jobid else {rank: rank for rank in nodes}
        asked = set(offered if args.rank == "all" else idset.parse(args.rank))
        if absent := asked - offered.keys():
            complain(f"there is no rank {min(absent)}; there are {idset.encode(offered) or 'none'}")
            return os.EX_NOHOST
        ranks = {offered[each] for each in asked.difference(idset.parse(args.exclude))}
        if down := {rank for rank in ranks if nodes[rank].drained or not nodes[rank].online}:
            problem = f"rank {idset.encode(down)} is drained or offline"
            if args.rank != "all":
                raise RefusedError(f"{problem}; see `headrace resource status`")
            if not args.quiet:
                warn(f"{problem}, and is left out")
        if not (ranks := ranks - down):
            raise RefusedError("no rank is left to run on")
        jobspec = Jobspec.from_command(
            args.command,
            nodes=len(ranks),
            ntasks=len(ranks),
            requires=f"rank:{idset.encode(ranks)}",
            cwd=args.dir,
            input=os.devnull if args.noinput else None,
            attributes={"overlap": True},
            options={"pmi": "off", "torch": "off"},
            requeue=False,
        )
        job_id = submit_one(pool_of(instance), Submission(parts_of(jobspec), DEFAULT, ()), warn)
        return Attachment(
            instance=instance,
            job=instance.job(job_id),
            label=args.label_io,
            labels=sorted(ranks),
            feeds_input=not args.noinput,
            show_events=args.verbose,
            owns_job=True,
        ).run()


def _of_job(instance: Instance, text: str) -> dict[int, int]:
    with about(job_id := read_id(text)):
        info = instance.job(job_id).info()
        if not info.running:
            raise RefusedError("the job is not running")
    return dict(enumerate(idset.parse(info.ranks or "")))
