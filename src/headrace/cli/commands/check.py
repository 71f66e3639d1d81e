"""Verifies the state of a stopped instance, and repairs it.

Listings and totals are rebuilt from the events. What is intact in a damaged database goes into a
new one, and the old files are kept aside. A pending job that may have run is held.

exit status:
  0  nothing is wrong
  1  it could not check, as while a manager runs
  3  there was damage, and no job has lost anything
  4  something is lost, or a job was held or ended

examples:
  headrace check --dry-run
  headrace check --state ./state
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing

from headrace.agent.link.identity import damage_in
from headrace.cli.console import Args, Parser
from headrace.client.lifetime import stop_instance
from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.errors import StateError
from headrace.formats.text import plural
from headrace.server.instance.offline import InUseError, check, stopped
from headrace.server.instance.ownership import Ownership
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.repair import REPORT, kept_aside, rehearse
from headrace.system.statedir import StateDir, is_locked
from headrace.views.ids import with_ids_shown

_DAMAGED, _LOST = 3, 4
_LOCK_TRIES = 20


def configure(parser: Parser) -> None:
    parser.add_argument("--state", metavar="DIR", help="check the instance of this state directory")
    parser.flag(
        "-n", "--dry-run", help="change nothing; repair a copy in TMPDIR, and report on that"
    )
    parser.flag("--json", help="print JSON")


def run(args: Args) -> int:
    address = Address(state=args.state)
    for _ in range(_LOCK_TRIES):
        _refuse_if_running(address)
        state = address.state_dir()
        try:
            with stopped(state) as lock:
                findings = rehearse(state.database) if args.dry_run else check(state)
                for problem in _other_problems(state, lock):
                    findings.add(Kind.DAMAGED, problem)
        except InUseError:
            time.sleep(0.1)  # a manager may be just starting, or just leaving
            continue
        with closing(findings):
            (_print_json if args.json else _print)(state, findings, args.dry_run)
        return _LOST if findings.has_losses else _DAMAGED if findings.counts else 0
    raise StateError(f"the state in {state.path} is in use by a manager, a check or a backup")


def _refuse_if_running(address: Address) -> None:
    with closing(Connection(address, reason=None)) as connection:
        if not connection.open():
            return
    if not connection.greeting["dormant"]:
        command = address.state_dir().command
        raise StateError(
            f"a manager (pid {connection.greeting['pid']}) is running; stop it with "
            f"{command('shutdown')}, or check a copy from {command('backup DEST')}"
        )
    stop_instance(address)  # it was up only to answer questions


def _other_problems(state: StateDir, lock: int) -> Iterator[str]:
    try:
        Ownership(state, lock, "demand", None)
    except StateError as error:
        yield str(error)
    spools = os.path.dirname(state.spool(0))
    if not os.path.isdir(spools):
        return
    for name in sorted(os.listdir(spools)):
        # Skip the spool of a running agent, which may be in the middle of a write.
        if name.isdecimal() and not _has_agent(state, int(name)):
            for path in damage_in(state.spool(int(name))):
                yield f"{path} is not whole; the next agent delivers what is, and keeps it aside"


def _has_agent(state: StateDir, rank: int) -> bool:
    return os.path.exists(state.agent_lock(rank)) and is_locked(state.agent_lock(rank))


def _print(state: StateDir, findings: Findings, dry_run: bool) -> None:
    for kind in Kind:
        shown = [finding for finding in findings.first if finding.kind is kind]
        for finding in shown:
            print(with_ids_shown(str(finding)))
        if more := findings.counts[kind] - len(shown):
            print(f"{kind}: and {more} more")
    verdict = findings.tally() or "nothing is wrong"
    unchanged = "; nothing was changed" if dry_run and findings.counts else ""
    print(f"checked {plural(findings.jobs, 'job')}: {verdict}{unchanged}")
    if findings.kept_in:
        print(f"the damaged files are kept in {findings.kept_in}, with the whole {REPORT}")
    elif earlier := kept_aside(state.database):
        print(f"an earlier repair is described in {os.path.join(earlier[-1], REPORT)}")
    if findings.counts[Kind.HELD] and not dry_run:
        where = "" if state.is_implied() else f", with HEADRACE_STATE={state.path}"
        print(f"release a held job with `headrace job urgency ID default`, or cancel it{where}")


def _print_json(state: StateDir, findings: Findings, dry_run: bool) -> None:
    report = {
        "jobs": findings.jobs,
        "counts": {kind: findings.counts[kind] for kind in Kind},
        "findings": [
            {"kind": kind, "id": job, "jobid": job and job.f58, "text": text}
            for kind, text, job in findings.first
        ],
        "kept_in": findings.kept_in,
    }
    print(json.dumps(report))
