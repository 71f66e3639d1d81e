"""Runs a workload through the real core and scheduler on virtual time. No job is started.

The workload is a trace in the Standard Workload Format, plain or gzipped, or with --history the
jobs that this instance has run.

examples:
  headrace simulate KTH-SP2-1996-2.swf.gz --policy=conservative --queue-depth=0
  headrace simulate --history --since=-7d --policy=easy-sjbf --report=week.html
"""

import gc
import json
import os
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from headrace.cli.arguments.selection import past_time
from headrace.cli.console import Args, Parser, UsageError, count, warn
from headrace.cli.display.columns import print_columns
from headrace.client import listing
from headrace.client.files import naming, read_bytes, read_text
from headrace.client.instance import connect, pool_of
from headrace.config.fair_share import FairShareConfig
from headrace.config.settings import Config, parse_config, read_settings
from headrace.core.queue.policy_choice import check_policy
from headrace.protocol import requests
from headrace.sim.history import read_history
from headrace.sim.malleable import make_malleable
from headrace.sim.racks import LEVEL, keep_jobs_in_one_rack, put_in_racks
from headrace.sim.simulation import Run, Simulation
from headrace.sim.swf import read_swf
from headrace.sim.workload import Workload
from headrace.system.plugins import SCHEDULERS, Installed
from headrace.system.users import username
from headrace.views.page.saving import save

_FORMATS = {"jobs": ",", "skipped": ",", "mean_bounded_slowdown": ",.2f", "utilization": ".1%"}


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("trace", nargs="?", metavar="TRACE", help="the trace file, or - for standard input")
    parser.flag("--history", help="simulate this instance's ended jobs, on its nodes")
    text = "with --history, leave out the jobs that ended before this time"
    add("--since", metavar="WHEN", help=text)
    text = "the policy: fcfs, easy, easy-sjbf, conservative, learned, or the name of a plug-in"
    add("--policy", default="easy", metavar="NAME", help=text)
    text = "how many jobs the scheduler sees (default: 32), or with 0 all"
    add("--queue-depth", type=count, default=32, metavar="N", help=text)
    add("--aging", metavar="DURATION", help="the wait that counts as one level of urgency")
    parser.flag("--fair-share", help="order the users' jobs by fair share")
    text = "take [fair-share], [banks] and [policy.limits.per-user] from this configuration"
    add("--users-config", metavar="FILE", help=text)
    add("--time-slice", metavar="DURATION", help="have jobs take turns of this length")
    text = "how many jobs may take turns on a core (default: 2)"
    add("--slice-depth", type=count, metavar="N", help=text)
    add("--malleable", type=float, default=0, metavar="F", help="make this share of jobs malleable")
    text = "the seed for choosing the malleable jobs (default: 0)"
    add("--seed", type=int, default=0, metavar="N", help=text)
    text = "the number of processors (default: the trace's MaxProcs)"
    add("--procs", type=count, metavar="N", help=text)
    add("--node-cores", type=count, metavar="C", help="split the machine into nodes of C cores")
    add("--rack-nodes", type=count, metavar="N", help="put those nodes into racks of N")
    add("--same", choices=[LEVEL], help="keep each job that fits in one rack within one")
    add("--report", metavar="FILE", help="write an HTML report to FILE")
    add("--starts", metavar="FILE", help="write each job's submit, start and end as CSV")
    parser.flag("--check", help="check the core's invariants after every step, which is slow")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    _check_flags(args)
    table = {"policy": args.policy, "queue-depth": args.queue_depth, "aging": args.aging}
    table |= {"time-slice": args.time_slice, "slice-depth": args.slice_depth or 2}
    scheduler = read_settings({"config": {"scheduler": table}}).config.scheduler
    check_policy(args.policy, policies := Installed(SCHEDULERS))
    gc.disable()  # nothing here forms a cycle, and a long queue would be scanned over and over
    workload = _from_history(args) if args.history else _from_trace(args)
    for warning in workload.warnings:
        warn(warning)
    workload.config = _with_users(workload, args)
    if args.malleable:
        make_malleable(workload, args.malleable, args.seed)
    if args.rack_nodes:
        put_in_racks(workload, args.rack_nodes)
    if args.same:
        keep_jobs_in_one_rack(workload, args.rack_nodes)
    simulation = Simulation(
        workload,
        scheduler,
        policies,
        keep_events=bool(args.report),
        check=args.check,
        username=username if args.history else str,
    )

    def page() -> str:
        from headrace.views.gather.simulated import report_of
        from headrace.views.page.page import render

        _play(simulation, len(workload.jobs))
        source = "History" if args.history else os.path.basename(args.trace)
        return render(report_of(f"{source} under {args.policy}", workload, simulation.runs))

    if args.report:
        save(args.report, page)
    else:
        _play(simulation, len(workload.jobs))
    if args.starts:
        save(args.starts, lambda: "".join(_csv(simulation.runs, workload.epoch)))
    _print(simulation.summary(), args.json)


def _check_flags(args: Args) -> None:
    if args.history == (args.trace is not None):
        raise UsageError("name a trace, or give --history")
    if (args.procs or args.node_cores) if args.history else args.since:
        raise UsageError("--procs and --node-cores go with a trace, and --since with --history")
    if (args.rack_nodes and not args.node_cores) or (args.same and not args.rack_nodes):
        raise UsageError("--same needs --rack-nodes, and that needs --node-cores")
    if not 0 <= args.malleable <= 1:
        raise UsageError("--malleable is a fraction from 0 to 1")
    if args.slice_depth is not None and (args.slice_depth < 2 or not args.time_slice):
        raise UsageError("--slice-depth needs --time-slice, and is 2 or more")


def _with_users(workload: Workload, args: Args) -> Config:
    config = workload.config
    if args.users_config:
        text = read_text(args.users_config)
        with naming(args.users_config):
            given = read_settings({"config": (table := parse_config(text))}).config
        if others := sorted(table.keys() - {"fair-share", "banks", "policy"}):
            warn(f"--users-config leaves out these tables: {', '.join(others)}")
        per_user = given.policy.limits.per_user
        if per_user.ncores and workload.block > 1:
            raise UsageError("a limit on ncores needs --node-cores on a machine as large as this")
        policy = replace(config.policy, limits=replace(config.policy.limits, per_user=per_user))
        config = replace(config, fair_share=given.fair_share, banks=given.banks, policy=policy)
    if args.fair_share and config.fair_share is None:
        config = replace(config, fair_share=FairShareConfig())
    return config


def _from_trace(args: Args) -> Workload:
    data = read_bytes(args.trace)
    with naming(args.trace):
        return read_swf(data, args.procs, args.node_cores)


def _from_history(args: Args) -> Workload:
    with connect() as instance:
        pool = pool_of(instance)
        wanted = listing.JobFilter(states=["inactive"], user="all", since=past_time(args.since))
        pages = (
            (page, pool.call(requests.Templates(ids=[job.id for job in page])))
            for page in listing.list_pages(pool, None, wanted)
        )
        return read_history(pool.call(requests.DescribeResources()), pages)


def _play(simulation: Simulation, jobs: int) -> None:
    if not sys.stderr.isatty():
        simulation.run()
        return
    from headrace.cli.display.progress import ProgressBar

    with ProgressBar("simulating", jobs, show_rate=True) as bar:
        simulation.run(lambda ended: None if ended % 64 else bar.show(ended, 0))
        bar.show(jobs, 0)


def _csv(runs: list[Run], epoch: float) -> Iterator[str]:
    yield "job,submit,start,end\n"
    for run in runs:
        times = (
            f"{round(moment - epoch, 6):.15g}" for moment in (run.job.submit, run.start, run.end)
        )
        yield ",".join((run.job.label, *times)) + "\n"


def _print(summary: dict[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
        return
    rows = [
        [
            key.replace("_", " "),
            format(value, _FORMATS[key]) if key in _FORMATS else f"{value:,.1f} s",
        ]
        for key, value in summary.items()
    ]
    print_columns(rows, text_columns=1)
