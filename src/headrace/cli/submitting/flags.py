"""The flags that describe a job."""

from headrace.cli.console import Parser

_SIZE = (
    ("-n --ntasks", "N", "number of tasks; a range such as 2-8 takes the most that fit"),
    ("-N --nodes", "N", "number of nodes, or a range; alone, it takes them whole"),
    ("-c --cores-per-task", "N", "cores for each task"),
    ("-g --gpus-per-task", "N", "GPUs for each task"),
    ("--cores", "N", "cores in all"),
    ("--tasks-per-node", "N", "tasks on each node"),
    ("--tasks-per-core", "N", "tasks on each core"),
    ("--gpus-per-node", "N", "GPUs on each node"),
    ("--resources-shape --shape", "SHAPE", "the whole size, such as node=2/slot=4/[core=2;gpu]"),
    ("--mem", "SIZE", "memory for each slot, such as 512M or 4G"),
    ("--taskmap", "SCHEME", "block (the default), cyclic or cyclic:STRIDE"),
)
_FOR_SLOTS = {
    "-n --ntasks": "--nslots",
    "-c --cores-per-task": "--cores-per-slot",
    "-g --gpus-per-task": "--gpus-per-slot",
}
_SINGLE = (
    ("--signal", "[SIG][@TIME]", "send SIG (USR1) this long (60s) before the time limit"),
    ("-t --time-limit", "TIME", "minutes, or 90s, 1.5h, H:MM:SS, D-HH:MM:SS or inf"),
    ("--job-name", "NAME", "the name in listings (default: the program's)"),
    ("--urgency", "N", "0 to 31, hold, default or expedite"),
    ("-q --queue", "NAME", "the queue; where none is configured, only a label"),
    ("-B --bank", "NAME", "an account's name, shown in listings"),
    ("--dag", "NAME", "put the job in this DAG, opening it if need be"),
    ("--begin-time", "TIME", "start no sooner than this, such as +10m or 'tomorrow 9am'"),
    ("--retries", "N", "after a failure, a timeout or a lost node, try again up to N times"),
    ("--retry-on", "CODES", "retry only on these exit codes, such as 75,130-140"),
    ("--retry-delay", "DURATION", "wait this long before each retry"),
    ("--cwd", "DIR", "the working directory (default: the current one)"),
    ("--input", "FILE", "read standard input from FILE"),
    ("--output", "TEMPLATE", "write output to a file, such as out.{{id}}.txt"),
    ("--error", "TEMPLATE", "write standard error to a file of its own"),
)
_ELASTIC = (
    ("--on-resize", "MODE", "how the program learns of a new size: tasks, notify or restart"),
    ("--weight", "W", "a malleable job's share of what is spare (default: 1)"),
    ("--grace", "DURATION", "the time to checkpoint, or to confirm a shrink (default: 30s)"),
    ("--reclaimable-after", "DURATION", "keep each growth for at least this long"),
    ("--preemptible-after", "DURATION", "from then on it may be ended for a more urgent job"),
    ("--start-at", "TIME", "reserve its resources for this time"),
    ("--if-late", "run|cancel", "if the reservation cannot be kept (default: run)"),
    ("--start-by", "TIME", "fail if it has not started by then"),
    ("--finish-by", "TIME", "start only if its time limit ends by then"),
    ("--kill-at", "TIME", "end it then, whatever its state"),
)
_REPEATED = (
    ("--or-shape", "SHAPE", "an equivalent request, used if it can start sooner"),
    ("--resource", "NAME[=N]", "units of a counted pool, such as licences"),
    ("--requires", "CONSTRAINT", "properties, hosts or ranks, such as 'ssd and not host:node3'"),
    ("--makes", "SYMBOL", "produce this symbol"),
    ("--needs", "SYMBOL", "wait for the earlier jobs that produce it"),
    ("--updates", "SYMBOL", "both, and wait for its earlier readers too"),
    ("--dependency", "URI", "such as afterok:ID, singleton, dag:NAME or string:S?when=any"),
    ("--on-output", "TEXT=ACTION", "on a line with TEXT or /REGEX/: emit:SYMBOL, retry or fail"),
    ("-o --setopt", "KEY[=VAL]", "set a shell option, such as cpu-affinity=per-task"),
    ("-S --setattr", "KEY[=VAL]", "set a jobspec attribute"),
    ("--rlimit", "RULE", "NAME=VALUE, NAME or -NAME: which soft limits the job gets"),
    ("--add-file", "[NAME=]FILE", "carry a small file to the job's {{tmpdir}}"),
    ("--flags", "FLAGS", "waitable, for `job wait`"),
)
_ENV_RULES = (
    ("--env", "RULE", "", "VAR=VALUE, PATTERN to keep, -PATTERN to drop, or ^FILE of rules"),
    ("--env-remove", "PATTERN", "-", "the same as --env=-PATTERN"),
    ("--env-file", "FILE", "^", "the same as --env=^FILE"),
)


def add_job_flags(parser: Parser, slots: bool = False) -> None:
    """With `slots`, sizes are named for those, as where the job runs no tasks of the user's."""
    for names, metavar, text in (*_SIZE, *_SINGLE, *_ELASTIC):
        if slots and names in _FOR_SLOTS:
            names, text = f"{names} {_FOR_SLOTS[names]}", text.replace("task", "slot")
        parser.add_argument(*names.split(), metavar=metavar, help=text)
    parser.flag("--malleable", help="let the manager resize it among its allowed sizes")
    parser.flag("--requeue", help="when it is preempted, queue it again at no retry's cost")
    parser.flag("-x", "--exclusive", help="share no node with another job")
    parser.flag("-l", "--label-io", help="put the task's rank before each line of output")
    parser.flag(
        "-u", "--unbuffered", help="show the output of several tasks before a line is whole"
    )
    for names, metavar, text in _REPEATED:
        parser.add_argument(*names.split(), metavar=metavar, action="append", help=text)
    for name, metavar, prefix, text in _ENV_RULES:
        parser.add_argument(
            name, metavar=metavar, dest="env", action="append", type=prefix.__add__, help=text
        )
    parser.flag("--dry-run", help="print what would be submitted, and submit nothing")
    parser.add_argument("-v", "--verbose", action="count", default=0, help="say more on stderr")
    parser.flag("--quiet", help="print no job ids")
    parser.add_argument("--wait-event", metavar="NAME", help="wait for this event, or exec.NAME")
    parser.take_command()


def add_bulk_flags(parser: Parser) -> None:
    parser.add_argument("--cc", metavar="IDSET", help="a copy for each id, as {cc} and FLUX_JOB_CC")
    parser.add_argument("--bcc", metavar="IDSET", help="as --cc, without FLUX_JOB_CC")
    parser.add_argument(
        "--throttle", type=int, metavar="N", help="run N of the jobs at once at most"
    )
    parser.flag("--wait", help="wait for the jobs, and exit with their largest exit code")
    parser.flag("--watch", help="as --wait, and show their output")
    parser.flag("--progress", help="show a progress bar")
    parser.flag("--jps", help="show jobs a second in the progress bar")
    parser.add_argument("--log", metavar="FILE", help="write ids, output and messages to FILE")
    parser.add_argument("--log-stderr", metavar="FILE", help="write errors to a file of their own")
