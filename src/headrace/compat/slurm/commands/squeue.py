"""Lists the jobs that wait or run."""

import time
from argparse import Namespace
from typing import Any

from headrace.client.instance import connect, pool_of
from headrace.client.link.pool import ConnectionPool
from headrace.compat.slurm.commands.queries import columns, selection, text
from headrace.compat.slurm.commands.queries.arguments import CLUSTER, Parser
from headrace.compat.slurm.commands.queries.columns import Field
from headrace.compat.slurm.commands.queries.rows import STATES, Row, fold_arrays, states_named
from headrace.compat.slurm.jobs import values
from headrace.errors import UnknownJobError

_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_STEPS = "%.15i %.8j %.9P %.8u %.9M %N"
_ACTIVE = {"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"}
_NULL = "(null)"


def _rank(row: Row) -> int:
    return list(STATES).index(row.state)


def _left(row: Row) -> float:
    return row.info.duration - row.elapsed if row.info.duration else float("inf")


def _where(row: Row) -> str:
    return f"({row.reason})" if row.reason != "None" else row.nodelist


def _memory(row: Row) -> int:
    return int(row.asked("mem") or row.asked("mem-per-cpu", 0))


# fmt: off
_FIELDS = [
    Field("i", "JobArrayID", "JOBID", lambda r: r.id, lambda r: r.order),
    Field("A", "JobID", "JOBID", lambda r: r.number.number),
    Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda r: r.number.array or r.number.number),
    Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda r: r.indexes or "N/A"),
    Field("j", "Name", "NAME", lambda r: r.name),
    Field("P", "Partition", "PARTITION", lambda r: r.partition),
    Field("a", "Account", "ACCOUNT", lambda r: r.info.bank or _NULL),
    Field("q", "QOS", "QOS", lambda r: r.asked("qos", "normal")),
    Field("u", "UserName", "USER", lambda r: r.user),
    Field("U", "UserID", "UID", lambda r: r.info.userid),
    Field("g", "GroupName", "GROUP", lambda r: r.group[0]),
    Field("G", "GroupID", "GROUP_ID", lambda r: r.group[1]),
    Field("t", "StateCompact", "ST", lambda r: STATES[r.state], _rank),
    Field("T", "State", "STATE", lambda r: r.state, _rank),
    Field("r", "Reason", "REASON", lambda r: r.reason),
    Field("R", "ReasonList", "NODELIST(REASON)", _where),
    Field("N", "NodeList", "NODELIST", lambda r: r.nodelist),
    Field("B", "BatchHost", "EXEC_HOST", lambda r: [*r.hosts, "n/a"][0]),
    Field("n", "ReqNodes", "REQ_NODES", lambda r: r.asked("nodelist", "")),
    Field("x", "ExcNodes", "EXC_NODES", lambda r: r.asked("exclude", "")),
    Field("Y", "SchedNodes", "SCHEDNODES", lambda r: _NULL),
    Field("D", "NumNodes", "NODES", lambda r: r.nodes),
    Field("C", "NumCPUs", "CPUS", lambda r: r.cpus),
    Field("c", "MinCpus", "MIN_CPUS", lambda r: r.asked("mincpus", r.asked("cpus-per-task", 1))),
    Field("m", "MinMemory", "MIN_MEMORY", lambda r: text.size(_memory(r)), _memory),
    Field("b", "tres-per-node", "TRES_PER_NODE", lambda r: r.gres),
    Field("f", "Feature", "FEATURES", lambda r: r.asked("constraint", _NULL)),
    Field("W", "Licenses", "LICENSES", lambda r: r.asked("licenses", _NULL)),
    Field("v", "Reservation", "RESERVATION", lambda r: _NULL),
    Field("w", "WCKey", "WCKEY", lambda r: r.asked("wckey", _NULL)),
    Field("M", "TimeUsed", "TIME", lambda r: text.span(r.elapsed), lambda r: r.elapsed, False),
    Field("l", "TimeLimit", "TIME_LIMIT", lambda r: text.limit(r.info.duration),
          lambda r: r.info.duration or float("inf"), False),
    Field("L", "TimeLeft", "TIME_LEFT",
          lambda r: text.span(_left(r)) if r.info.duration else "UNLIMITED", _left, False),
    Field("V", "SubmitTime", "SUBMIT_TIME", lambda r: text.date(r.info.t_submit)),
    Field("S", "StartTime", "START_TIME", lambda r: text.date(r.expected_start, "N/A")),
    Field("e", "EndTime", "END_TIME", lambda r: text.date(r.expected_end, "N/A")),
    Field("Q", "PriorityLong", "PRIORITY", lambda r: r.info.priority or 0),
    Field("p", "Priority", "PRIORITY", lambda r: f"{(r.info.priority or 0) / (2**32 - 1):.14f}"),
    Field("y", "Nice", "NICE", lambda r: r.nice),
    Field("E", "Dependency", "DEPENDENCY", lambda r: r.dependency or _NULL),
    Field("k", "Comment", "COMMENT", lambda r: r.comment or _NULL),
    Field("o", "Command", "COMMAND", lambda r: r.asked("command", _NULL)),
    Field("Z", "WorkDir", "WORK_DIR", lambda r: r.info.cwd or _NULL),
    Field("", "NumTasks", "TASKS", lambda r: r.tasks),
    Field("", "cpus-per-task", "CPUS_PER_TASK", lambda r: r.asked("cpus-per-task", 1)),
    Field("", "tres-alloc", "TRES_ALLOC", lambda r: r.tres),
    Field("", "Gres", "TRES_PER_NODE", lambda r: r.gres),
    Field("", "exit_code", "EXIT_CODE", lambda r: r.exit[0] << 8 | r.exit[1]),
    Field("", "RestartCnt", "RESTART_COUNT", lambda r: r.restarts),
    Field("", "StdIn", "STDIN", lambda r: r.file("input")),
    Field("", "StdOut", "STDOUT", lambda r: r.file("output")),
    Field("", "StdErr", "STDERR", lambda r: r.file("error")),
    Field("", "Cluster", "CLUSTER", lambda r: CLUSTER),
]
# fmt: on
_STEP_FIELDS = [_FIELDS[0]._replace(name="StepID", title="STEPID"), *_FIELDS[1:]]


def main(arguments: list[str]) -> int:
    options = _parser().read(arguments)
    fields = _FIELDS if options.steps is None else _STEP_FIELDS
    usual = _START if options.start else _LONG if options.long else _DEFAULT
    typed_letters = any(word.startswith(("-o", "--format")) for word in arguments)
    if options.Format and not typed_letters:
        layout = columns.by_names(fields, options.Format)
    else:
        usual = usual if options.steps is None else _STEPS
        layout = columns.by_letters(fields, options.format or usual)
    with connect() as instance:
        while True:
            rows = _rows(pool_of(instance), options)
            columns.sort(fields, rows, options.sort or ("S" if options.start else "P,t,-p"))
            if (options.long or options.iterate) and not options.noheader:
                print(time.strftime("%a %b %d %H:%M:%S %Y"))
            layout.show(rows, not options.noheader)
            if not options.iterate:
                return 0
            print(flush=True)
            time.sleep(options.iterate)


def _rows(pool: ConnectionPool, options: Namespace) -> list[Row]:
    states = states_named(options.states or (["PD"] if options.start else _ACTIVE))
    wanted = [*(options.jobs or ()), *(options.steps or ()), *options.ids]
    if wanted:
        rows = selection.all_named(pool, (each.partition(".")[0] for each in wanted))
        if not rows and len(wanted) == 1:
            raise UnknownJobError("Invalid job id specified")
    else:
        since = None if states <= _ACTIVE else time.time() - selection.KEPT_SECONDS
        rows = selection.listed(pool, since, options)
    rows = [row for row in rows if row.state in states and selection.passes(row, options)]
    rows.sort(key=lambda row: row.order)
    if options.steps is None:
        return rows if options.array else fold_arrays(rows)
    steps: list[Row] = []
    for row in rows:
        with selection.steps_of(pool, row) as found:
            steps += (step for step in found if step.info.running)
    return [step for step in steps if not options.steps or step.id in options.steps]


def _parser() -> Parser:
    parser = Parser("squeue", __doc__)
    parser.add_argument("ids", nargs="?", type=selection.id_list, default=[], help="as for -j")
    optional: dict[str, Any] = {"nargs": "?", "const": [], "type": selection.id_list}
    parser.names("-j --jobs --job", "only these jobs", **optional)
    parser.names("-s --steps", "list the steps that run, or only these", **optional)
    parser.names("-t --states --state", "only these states, or all", "STATES")
    selection.add_filters(
        parser,
        user="-u --user --users",
        name="-n --name --names",
        partition="-p --partition --partitions",
        account="-A --account --accounts",
        qos="-q --qos",
    )
    parser.hosts("-w --nodelist --nodes")
    parser.value("-o --format", "such as '%%.18i %%j'", "FORMAT")
    parser.value("-O --Format", "such as JobID:.18,Name", "FORMAT2")
    parser.value("-S --sort", "letters of the format; - reverses one", "SORT")
    parser.value("-i --iterate", "again after so many seconds", type=values.count)
    parser.flag("-h --noheader", "leave out the titles")
    parser.flag("-l --long", "with the time limit")
    parser.flag("-r --array", "a row for each job of an array", "ARRAY")
    parser.flag("--start", "when the waiting jobs are expected to start")
    parser.flag("-a --all --hide", "the same, since no partition is hidden")
    return parser
