"""Lists jobs and their steps, ended ones too."""

import re
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from datetime import date
from typing import NamedTuple

from headrace.client.instance import connect, pool_of
from headrace.client.link.pool import ConnectionPool
from headrace.compat.slurm.commands.main import complain
from headrace.compat.slurm.commands.queries import selection, text
from headrace.compat.slurm.commands.queries.arguments import CLUSTER, Parser
from headrace.compat.slurm.commands.queries.columns import cell
from headrace.compat.slurm.commands.queries.rows import Row, fold_arrays, states_named
from headrace.compat.slurm.jobs import values
from headrace.errors import FormatError, UnreachableError

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem"
_LONG += ",ReqTRES,AllocTRES"


class _Field(NamedTuple):
    title: str
    width: int  # negative for text at the left
    value: Callable[[Row], object]
    of_steps: bool = True
    is_size: bool = False


def _state(row: Row) -> str:
    if row.state == "CANCELLED" and not row.step:
        for event in row.handle.events():
            context = event.context or {}
            if event.name == "exception" and context.get("type") == "cancel":
                return f"CANCELLED by {context.get('userid', row.info.userid)}"
    return _state_word(row)


def _cpu_time(row: Row) -> str:
    seconds = row.info.cpu_time or 0
    clock = text.span(seconds, padded=True)
    return f"{clock[3:]}.{int(seconds % 1 * 1000):03}" if 0 < seconds < 3600 else clock


def _max_rss(row: Row) -> int | None:
    """That of the largest task, or where tasks share a node, of the largest process."""
    info = row.info
    if row.step == ".batch" or info.ntasks == info.nnodes:
        return info.peak_mem
    return min(filter(None, (info.max_rss, info.peak_mem)), default=None)


def _waited(row: Row) -> str:
    return text.span((row.start or row.end or time.time()) - row.info.t_submit, padded=True)


# An abbreviation means the first that it fits.
_FIELDS = [
    _Field("Account", 10, lambda r: r.info.bank or ""),
    _Field("AllocCPUS", 10, lambda r: r.cpus if r.start else 0),
    _Field("AllocNodes", 10, lambda r: r.nodes if r.start else 0),
    _Field("AllocTRES", 10, lambda r: r.tres if r.start else ""),
    _Field("Cluster", 10, lambda r: CLUSTER),
    _Field("Comment", 14, lambda r: r.comment, False),
    _Field("Constraints", 19, lambda r: r.asked("constraint", ""), False),
    _Field("CPUTime", 10, lambda r: text.span(r.cpus * r.elapsed, padded=True)),
    _Field("CPUTimeRAW", 10, lambda r: r.cpus * r.elapsed),
    _Field("Elapsed", 10, lambda r: text.span(r.elapsed, padded=True)),
    _Field("ElapsedRaw", 10, lambda r: r.elapsed),
    _Field("Eligible", 19, lambda r: text.date(r.info.t_priority)),
    _Field("End", 19, lambda r: text.date(r.end)),
    _Field("ExitCode", 8, lambda r: "{}:{}".format(*r.exit)),
    _Field("GID", 6, lambda r: r.group[1], False),
    _Field("Group", 9, lambda r: r.group[0], False),
    _Field("JobID", -12, lambda r: r.id),
    _Field("JobIDRaw", -12, lambda r: f"{r.number.number}{r.step}"),
    _Field("JobName", 10, lambda r: r.name),
    _Field("MaxRSS", 10, lambda r: _max_rss(r) if r.step else None, is_size=True),
    _Field("NCPUS", 10, lambda r: r.cpus),
    _Field("NNodes", 8, lambda r: r.nodes),
    _Field("NodeList", 15, lambda r: r.nodelist or "None assigned"),
    _Field("NTasks", 8, lambda r: {"": "", ".batch": 1}.get(r.step, r.tasks)),
    _Field("Partition", 10, lambda r: r.partition, False),
    _Field("Planned", 10, _waited, False),
    _Field("Priority", 10, lambda r: r.info.priority or 0, False),
    _Field("QOS", 10, lambda r: r.asked("qos", "normal"), False),
    _Field("Reason", 22, lambda r: r.reason if r.is_pending else "None", False),
    _Field("ReqCPUS", 8, lambda r: r.cpus),
    _Field("ReqMem", 10, lambda r: r.memory, False, is_size=True),
    _Field("ReqNodes", 8, lambda r: r.nodes),
    _Field("ReqTRES", 10, lambda r: r.tres, False),
    _Field("Reserved", 10, _waited, False),
    _Field("Restarts", 8, lambda r: r.restarts, False),
    _Field("Start", 19, lambda r: text.date(r.start, "None" if r.end else "Unknown")),
    _Field("State", 10, _state),
    _Field("StdErr", 20, lambda r: r.file("error"), False),
    _Field("StdOut", 20, lambda r: r.file("output"), False),
    _Field("Submit", 19, lambda r: text.date(r.info.t_submit)),
    _Field("Timelimit", 10, lambda r: text.limit(r.info.duration, padded=True), False),
    _Field("TimelimitRaw", 12, lambda r: int(-(-r.info.duration // 60)) or "UNLIMITED", False),
    _Field("TotalCPU", 10, _cpu_time),
    _Field("UID", 6, lambda r: r.info.userid, False),
    _Field("User", 9, lambda r: r.user, False),
    _Field("WCKey", 10, lambda r: r.asked("wckey", ""), False),
    _Field("WorkDir", 20, lambda r: r.info.cwd or "", False),
]
# Centres' format strings often name these. Slurm too leaves them empty if it gathers no usage.
_UNMEASURED = [
    _Field(title, max(10, len(title)), lambda r: "")
    for title in (
        "AveCPU", "AveCPUFreq", "AveDiskRead", "AveDiskWrite", "AvePages", "AveRSS", "AveVMSize",
        "ConsumedEnergy", "ConsumedEnergyRaw", "MaxDiskRead", "MaxDiskWrite", "MaxPages",
        "MaxRSSNode", "MaxRSSTask", "MaxVMSize", "MaxVMSizeNode", "MaxVMSizeTask", "MinCPU",
        "SystemCPU", "UserCPU",
    )
]  # fmt: skip


def main(arguments: list[str]) -> int:
    options = _parser().read(arguments)
    if options.helpformat:
        print("\n".join(field.title for field in _FIELDS))
        return 0
    usual = _BRIEF if options.brief else _LONG if options.long else _DEFAULT
    names = options.format or usual.split(",")
    fields = _FIELDS if names[0].lower() == "all" else list(map(_field, names))
    unmeasured = {field.title for field in _UNMEASURED}
    if empty := [field.title for field in fields if field.title in unmeasured]:
        complain("sacct", f"not measured here, and left empty: {', '.join(empty)}", "warning")
    with connect() as instance:
        rows = _rows(pool_of(instance), options)
        if not options.noheader:
            print(_line([field.title for field in fields], fields, options))
            if not (options.parsable or options.parsable2):
                print("".join("-" * abs(field.width) + " " for field in fields))
        for row in rows if options.allocations else _with_steps(pool_of(instance), rows, options):
            print(_line([_text(field, row, options) for field in fields], fields, options))
    return 0


def _field(entry: str) -> _Field:
    if match := re.fullmatch("([A-Za-z]+)(?:%(-?[0-9]{1,4}))?", entry):
        for field in (*_FIELDS, *_UNMEASURED):
            if field.title.lower().startswith(match[1].lower()):
                return field._replace(width=int(match[2] or field.width))
    raise FormatError(f'Invalid field requested: "{entry}"; sacct --helpformat lists the fields')


def _text(field: _Field, row: Row, options: Namespace) -> str:
    if (row.step and not field.of_steps) or (value := field.value(row)) is None:
        return ""
    return text.size(value, options.units) if field.is_size and type(value) is int else cell(value)


def _line(cells: list[str], fields: list[_Field], options: Namespace) -> str:
    if options.parsable or options.parsable2:
        delimiter = options.delimiter or "|"
        return delimiter.join(cells) + delimiter * (not options.parsable2)
    line = ""
    for each, field in zip(cells, fields, strict=True):
        width = abs(field.width) or len(each)
        shown = each if len(each) <= width else each[: width - 1] + "+"
        line += (shown.ljust(width) if field.width < 0 else shown.rjust(width)) + " "
    return line


def _rows(pool: ConnectionPool, options: Namespace) -> list[Row]:
    """With no times, the window is today; for given jobs all time, and for given states now."""
    now, midnight = time.time(), time.mktime(date.today().timetuple())
    usual = 0 if options.jobs else now if options.state else midnight
    start = _moment(options.starttime) if options.starttime else usual
    end = _moment(options.endtime) if options.endtime else float("inf")
    if options.starttime and start > end:
        raise FormatError("the start time is after the end time")
    options.me |= not (options.allusers or options.user or options.jobs)
    if options.jobs:
        rows = selection.all_named(pool, (each.partition(".")[0] for each in options.jobs))
    else:
        rows = selection.listed(pool, start, options)
    states = states_named(options.state or ["all"])
    rows = [r for r in rows if selection.passes(r, options) and _states(r, start, end) & states]
    rows.sort(key=lambda row: row.order)
    return rows if options.array else fold_arrays(rows)


def _states(row: Row, start: float, end: float) -> set[str]:
    """Those that it had at some time within the window."""
    ended, last = row.end or float("inf"), _state_word(row)
    spans = {"PENDING": (row.info.t_submit, row.start or ended)}
    spans |= {"RUNNING": (row.start, ended)} if row.start else {}
    spans.setdefault(last, (row.end or row.start or 0, ended))
    had = {state for state, (first, final) in spans.items() if first <= end and final >= start}
    return had if start else had and {last}  # with no window, what counts is its present state


def _state_word(row: Row) -> str:
    return "RUNNING" if row.state == "COMPLETING" else row.state


def _moment(word: str) -> float:
    """Unlike a job's start, a time of day means today's."""
    is_clock = re.fullmatch(r"[0-9]{1,2}:[0-9:]+ ?([ap]m)?|midnight|noon|fika|teatime", word, re.I)
    moment = values.moment(word)
    return moment - 86400 if is_clock and date.fromtimestamp(moment) > date.today() else moment


def _with_steps(pool: ConnectionPool, rows: list[Row], options: Namespace) -> Iterator[Row]:
    for row in rows:
        yield row
        only = [each for each in options.jobs or () if each.startswith(f"{row.id}.")]
        steps = [Row(pool, row.job, ".batch")] if row.start and row.has_script else []
        if only or len(rows) == 1:  # too slow for many: each job has its own history to open
            try:
                with selection.steps_of(pool, row) as found:
                    steps += found
            except UnreachableError as error:
                complain("sacct", f"the steps of job {row.id} are left out: {error}", "warning")
        yield from (step for step in steps if not only or step.id in only)


def _parser() -> Parser:
    parser = Parser("sacct", __doc__)
    parser.names("-j --jobs --job", "only these jobs or steps", type=selection.id_list)
    parser.names("-s --state", "only jobs that had one of these states between the times")
    selection.add_filters(
        parser,
        user="-u --user --uid",
        name="--name",
        partition="-r --partition",
        account="-A --accounts",
        qos="-q --qos",
    )
    parser.hosts("-N --nodelist")
    parser.value("-S --starttime", "leave out jobs that ended before this")
    parser.value("-E --endtime", "leave out jobs that came after this")
    parser.names("-o --format --fields", "such as JobID,JobName%%30", "FORMAT")
    parser.value("--delimiter", "in the place of |")
    parser.value("--units", "of memory", type=str.upper, choices=list(text.UNITS))
    parser.add_argument("--noconvert", dest="units", action="store_const", const="K", help="in K")
    parser.flag("-a --allusers", "other users' jobs too")
    parser.flag("-L --allclusters", "the same, since there is one cluster")
    parser.flag("-X --allocations", "leave out the steps")
    parser.flag("-n --noheader", "leave out the titles")
    parser.flag("-p --parsable", "end each field with |")
    parser.flag("-P --parsable2", "put | between the fields")
    parser.flag("-b --brief", "fewer fields")
    parser.flag("-l --long", "more fields")
    parser.flag("-e --helpformat", "list the fields")
    parser.flag("--array", "a row for each job of an array")
    parser.add_argument("-h", action="help", help="show this")
    return parser
