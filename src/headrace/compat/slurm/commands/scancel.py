"""Cancels jobs or steps, or sends them a signal."""

import os
import signal
import sys
from argparse import Namespace

from headrace.client.instance import connect, pool_of
from headrace.client.link.pool import ConnectionPool
from headrace.compat.slurm.commands.main import complain
from headrace.compat.slurm.commands.queries import selection
from headrace.compat.slurm.commands.queries.arguments import Parser
from headrace.compat.slurm.commands.queries.rows import Row, states_named
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats.signals import signal_number

_FILTERS = ("user", "me", "name", "partition", "account", "qos", "nodelist", "state")


def main(arguments: list[str]) -> int:
    options = _parser().read(arguments)
    ids = [word for text in options.ids for word in selection.id_list(text)]
    if not (ids or any(getattr(options, name) for name in _FILTERS)):
        raise FormatError("No job identification provided")
    states = states_named(options.state or ["all"])
    with connect() as instance:
        pool, status = pool_of(instance), 0
        targets = [(r, "") for r in ([] if ids else selection.listed(pool, None, options))]
        for text in ids:
            job, dot, step = text.partition(".")
            rows = [row for row in selection.named(pool, job) if not row.info.result]
            targets += ((row, dot + step) for row in rows)
            if not rows and (options.verbose or options.signal) and not options.quiet:
                complain("scancel", f"Kill job error on job id {text}: Invalid job id specified")
                status |= bool(options.signal)
        # Those that wait go first, or they would start in the place of those that ran.
        targets.sort(key=lambda target: (not target[0].is_pending, -target[0].info.id))
        for row, step in targets:
            is_meant = ids or options.user or os.geteuid() in (0, row.info.userid)
            if is_meant and row.state in states and selection.passes(row, options):
                status |= _try(pool, row, step, options)
    return status


def _try(pool: ConnectionPool, row: Row, step: str, options: Namespace) -> bool:
    """Returns whether it failed. A job that has ended meanwhile is no failure."""
    if options.interactive:
        print(f"Cancel job_id={row.id}{step} name={row.name} [y/n]? ", end="", flush=True)
        if not sys.stdin.readline().lower().startswith("y"):
            return False
    try:
        _act(pool, row, step, options)
    except (RefusedError, UnknownJobError) as error:
        if not step and row.handle.info().result:
            return False
        complain("scancel", f"Kill job error on job id {row.id}{step}: {error}")
        return True
    if options.verbose:
        doing = f"Signal {options.signal} to" if options.signal else "Terminating"
        print(f"scancel: {doing} job {row.id}{step}", file=sys.stderr)
    return False


def _act(pool: ConnectionPool, row: Row, step: str, options: Namespace) -> None:
    """A signal is for the steps, unless it is asked for the script."""
    number, to_script = options.signal, options.batch or options.full or step == ".batch"
    if step in ("", ".batch") and number in (None, signal.SIGKILL):
        row.handle.cancel()
        return
    is_plain = not row.holds_steps
    if is_plain or row.is_pending or to_script:
        row.handle.kill(number or signal.SIGKILL)
    if options.full or not (is_plain or to_script):
        with selection.steps_of(pool, row) as steps:
            running = [each for each in steps if each.info.running and step in ("", each.step)]
            if step and not running:
                raise UnknownJobError("no such step is running")
            for each in running:
                each.handle.kill(number) if number else each.handle.cancel()


def _parser() -> Parser:
    parser = Parser("scancel", __doc__)
    parser.add_argument("ids", nargs="*", help="such as 12, 12_3, 12_[1-9] or the step 12.0")
    selection.add_filters(
        parser,
        user="-u --user",
        name="-n --name --jobname",
        partition="-p --partition",
        account="-A --account",
        qos="-q --qos",
    )
    parser.hosts("-w --nodelist")
    parser.names("-t --state", "only jobs in this state", "STATE")
    parser.value("-s --signal", "send this to its steps", type=signal_number)
    parser.flag("-b --batch", "signal only the script", "BATCH")
    parser.flag("-f --full", "signal the script and the steps", "FULL")
    parser.flag("-i --interactive", "ask before each job", "INTERACTIVE")
    parser.flag("-Q --quiet", "say nothing of jobs that have ended")
    parser.flag("-v --verbose", "say what is done", "VERBOSE")
    return parser
