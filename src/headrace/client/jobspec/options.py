"""The table of job options.

A row of `JobOptions` is all that declares an option: its Python keyword and type, its flag and
help, and where its value goes in the jobspec. The parsers, `--help`, completion and
docs/reference.md are made from it. Rows are applied from top to bottom.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from headrace.client.jobspec import values
from headrace.client.link.address import PathLike

# How the text of a flag becomes the keyword's value. cli/submitting/translate.py has the readers.
Reader = Literal[
    "text", "name", "number", "json", "time", "pools", "uris", "settings", "rules", "flags", "pairs"
]
Names = str | Sequence[str] | None


class Option:
    """`usage` is the flags and a name for their value, which ends in `...` if they may be repeated.

    The value, after `convert`, is stored at `path` below `attributes.system`. An option that needs
    more than that has a function, `apply`. The size options have neither: `size_job` reads them.
    """

    keyword: str

    def __init__(
        self,
        usage: str,
        help: str,
        path: str | None = None,
        convert: Callable[[Any, "Option"], object] | None = None,
        *,
        apply: Callable[[values.Draft, Any], None] | None = None,
        always: bool = False,  # whether `apply` is also called, with None, if it is not given
        read: Reader = "text",
        needs: tuple[str, str] | None = None,  # another keyword, and the error without it
        heading: str | None = None,  # in the help, of this row and those that follow
        slot_flag: str | None = None,  # its other name in `batch` and `alloc`
        places_tasks: bool = False,  # if so, `batch` and `alloc` refuse it
        python: str = "",  # for the reference, where the keyword's value differs from the flag's
    ) -> None:
        self.flags = usage.removesuffix("...").split()
        self.metavar = None if self.flags[-1].startswith("-") else self.flags.pop()
        self.repeats = usage.endswith("...")
        self.flag = self.flags[0] if self.flags[0].startswith("--") else self.flags[1]
        self.negation = next((flag for flag in self.flags[1:] if flag.startswith("--no-")), None)
        self.dest = self.flag[2:].replace("-", "_")
        self.help, self.path, self.convert, self.apply = help, path, convert, apply
        self.always, self.read, self.needs, self.heading = always, read, needs, heading
        self.slot_flag, self.places_tasks, self.python = slot_flag, places_tasks, python


AUTO = {"mem": "mem", "time_limit": "duration"}  # the options that take `auto`, as it names them
_RETRIES = "retries", "--retry-on and --retry-delay need --retries"
_MALLEABLE = "malleable", "{flag} goes with --malleable"


# fmt: off
class JobOptions(TypedDict, total=False):
    """The keywords of `Jobspec.from_command` and `Instance.submit`. None means the default."""

    ntasks: Annotated[int | str | None, Option(
        "-n --ntasks N", "the number of tasks; of a range or set (2-8, 1-16:2:*, 4,9), the job "
        "starts with the most that fit", read="number", slot_flag="--nslots", heading="size")]
    nodes: Annotated[int | str | None, Option(
        "-N --nodes N", "the number of nodes, or a range or set; alone, it takes whole nodes",
        read="number")]
    cores_per_task: Annotated[int | None, Option(
        "-c --cores-per-task N", "cores for each task", read="number",
        slot_flag="--cores-per-slot")]
    gpus_per_task: Annotated[float | None, Option(
        "-g --gpus-per-task N", "GPUs for each task, or a share of one such as 0.25", read="number",
        slot_flag="--gpus-per-slot")]
    cores: Annotated[int | None, Option(
        "--cores N", "cores in all, instead of -n and -c", read="number", places_tasks=True)]
    tasks_per_node: Annotated[int | None, Option(
        "--tasks-per-node N", "tasks on each node", read="number", places_tasks=True)]
    tasks_per_core: Annotated[int | None, Option(
        "--tasks-per-core N", "tasks on each core", read="number", places_tasks=True)]
    gpus_per_node: Annotated[float | None, Option(
        "--gpus-per-node N", "GPUs on each node", read="number")]
    exclusive: Annotated[bool, Option("-x --exclusive", "share no node with another job")]
    shape: Annotated[str | None, Option(
        "--resources-shape --shape SHAPE", "the whole size as an RFC 46 shape, such as "
        "node=2/slot=4/[core=2;gpu], instead of the options above")]
    mem: Annotated[str | int | None, Option(
        "--mem SIZE", "memory for each slot, such as 512M or 4G, or auto to size it from your "
        "ended jobs of its name", python="a number is bytes")]
    gpu_mem: Annotated[str | int | None, Option(
        "--gpu-mem SIZE", "for each slot, a share of a GPU with this much of its memory",
        python="a number is bytes")]
    resources: Annotated[Mapping[str, int] | None, Option(
        "--resource NAME[=N]...", "take N units (default: 1) of a counted pool, such as licences",
        read="pools")]

    time_limit: Annotated[float | str | None, Option(
        "-t --time-limit LIMIT", "minutes, or a duration such as 90s, 1.5h, H:MM:SS, D-HH:MM:SS or "
        "inf, or auto as for --mem; at the limit, tasks get SIGALRM and then SIGKILL", "duration",
        values.time_limit, python="a number is seconds", heading="time limit, labels and place")]
    name: Annotated[str | None, Option(
        "--job-name NAME", "the name in listings (default: the program's)", "job.name",
        read="name")]
    params: Annotated[Mapping[str, Any] | None, Option(
        "--param NAME=VALUE...", "record a parameter, which listings show as params.NAME", "params",
        read="pairs", python="a mapping of any JSON values")]
    queue: Annotated[str | None, Option(
        "-q --queue NAME", "the queue; where none is configured, only a label", "queue")]
    bank: Annotated[str | None, Option(
        "-B --bank NAME", "the bank that it is charged to, for fair share", "bank")]
    cwd: Annotated[PathLike | None, Option(
        "--cwd DIR", "the working directory (default: the current one)",
        apply=values.set_directory, always=True)]
    requires: Annotated[Names, Option(
        "--requires CONSTRAINT...", "run only on nodes with these properties, names or ranks, such "
        "as 'ssd and not host:node3'", "constraints", values.constraints)]
    same: Annotated[Names, Option(
        "--same LEVEL...", "keep all of the job's nodes in one group of this level, such as rack",
        "placement.same", values.texts)]
    spread: Annotated[str | None, Option(
        "--spread LEVEL", "use as many groups of this level as have room", "placement.spread")]
    span: Annotated[bool | None, Option(
        "--span", "let the job be split over the nodes of several providers", "placement.span")]

    input: Annotated[PathLike | None, Option(
        "--input FILE", "read standard input from FILE", "shell.options.input.stdin", values.file,
        heading="input and output")]
    output: Annotated[PathLike | None, Option(
        "--output TEMPLATE", "write output to a file, such as out.{{id}}.txt, instead of capturing "
        "it", "shell.options.output.stdout", values.file)]
    error: Annotated[PathLike | None, Option(
        "--error TEMPLATE", "write standard error to a file of its own",
        "shell.options.output.stderr", values.file)]
    label_io: Annotated[bool, Option(
        "-l --label-io", "put the task's rank before each line of output",
        apply=values.label_files)]
    unbuffered: Annotated[bool, Option(
        "-u --unbuffered", "show output at once, without waiting for whole lines",
        apply=values.unbuffer)]

    signal: Annotated[str | None, Option(
        "--signal [SIG][@TIME]", "send SIG (default: USR1) this long (default: 60s) before the "
        "time limit", "shell.options.signal", values.warning, heading="tasks and environment")]
    taskmap: Annotated[str | None, Option(
        "--taskmap SCHEME", "how tasks are dealt to nodes: block (default), cyclic or "
        "cyclic:STRIDE", apply=values.lay_out_tasks, always=True, places_tasks=True)]
    env: Annotated[Mapping[str, str] | None, Option(
        "--env RULE...", "change the environment, which is otherwise the submitter's: VAR=VALUE, "
        "PATTERN to keep, -PATTERN to drop, or ^FILE of rules", read="rules",
        python="the whole environment, as in `subprocess`")]
    rlimits: Annotated[Mapping[str, int] | None, Option(
        "--rlimit RULE...", "change the soft limits, which are otherwise the submitter's: "
        "NAME=VALUE, NAME to pass on, or -NAME to leave out", read="rules",
        apply=values.set_rlimits, always=True, python="all the limits that the job gets")]
    options: Annotated[Mapping[str, Any] | None, Option(
        "-o --setopt KEY[=VAL]...", "set a shell option, such as cpu-affinity=per-task",
        read="settings", apply=values.set_shell_options, always=True)]

    dependencies: Annotated[Names, Option(
        "--dependency URI...", "wait for a dependency, such as afterok:ID, singleton, dag:NAME or "
        "string:S?when=any", "dependencies", values.dependencies, read="uris", heading="workflows")]
    makes: Annotated[Names, Option(
        "--makes SYMBOL...", "produce this symbol", "dependencies", values.symbols)]
    needs: Annotated[Names, Option(
        "--needs SYMBOL...", "wait for the earlier jobs that produce this symbol", "dependencies",
        values.symbols)]
    updates: Annotated[Names, Option(
        "--updates SYMBOL...", "need and produce this symbol, and also wait for the earlier jobs "
        "that need it", "dependencies", values.symbols)]
    begin_time: Annotated[float | None, Option(
        "--begin-time TIME", "start no sooner than this, such as +10m or 'tomorrow 9am'",
        "dependencies", values.begin_time, read="time")]
    retries: Annotated[int | None, Option(
        "--retries N", "after a failure, a timeout or a lost node, try again up to N times",
        "retry.count", read="number")]
    retry_on: Annotated[str | Iterable[int] | None, Option(
        "--retry-on CODES", "retry only on these exit codes, such as 75,130-140", "retry.codes",
        values.exit_codes, needs=_RETRIES)]
    retry_delay: Annotated[float | str | None, Option(
        "--retry-delay DURATION", "wait this long before each retry", "retry.delay", values.delay,
        needs=_RETRIES)]
    retry_mem: Annotated[float | None, Option(
        "--retry-mem FACTOR", "after running out of memory, retry with this many times as much",
        "retry.mem", values.above_one, read="json")]
    retry_time: Annotated[float | None, Option(
        "--retry-time FACTOR", "after a timeout, retry with a limit this many times as long",
        "retry.time", values.above_one, read="json")]
    on_output: Annotated[Names, Option(
        "--on-output TEXT=ACTION...", "act on a line of output that has TEXT or /REGEX/; ACTION is "
        "emit:SYMBOL, retry or fail", "on-output", values.texts)]
    dag: Annotated[str | None, Option(
        "--dag NAME", "put the job in this DAG, opening it if need be", "dag")]

    malleable: Annotated[bool | None, Option(
        "--malleable", "let the manager resize the job among its allowed sizes",
        "elastic.malleable", heading="resizing, deadlines and preemption")]
    on_resize: Annotated[Literal["tasks", "notify", "restart"] | None, Option(
        "--on-resize MODE", "how the program learns of a new size: tasks, notify or restart",
        "elastic.on-resize")]
    weight: Annotated[float | None, Option(
        "--weight W", "a malleable job's share of the spare resources (default: 1)",
        "elastic.weight", values.above_zero, read="json", needs=_MALLEABLE)]
    grace: Annotated[float | str | None, Option(
        "--grace DURATION", "the time to checkpoint, or to confirm a shrink (default: 30s)",
        "elastic.grace", values.seconds)]
    reclaimable_after: Annotated[float | str | None, Option(
        "--reclaimable-after DURATION", "let a malleable job keep each growth at least this long",
        "elastic.reclaimable-after", values.seconds, needs=_MALLEABLE)]
    start_at: Annotated[float | None, Option(
        "--start-at TIME", "reserve the job's resources for this time", "timing.start-at",
        values.finite, read="time")]
    start_by: Annotated[float | None, Option(
        "--start-by TIME", "fail the job if it has not started by this time", "timing.start-by",
        values.finite, read="time")]
    finish_by: Annotated[float | None, Option(
        "--finish-by TIME", "start the job only if its time limit ends by this time",
        "timing.finish-by", values.finite, read="time")]
    kill_at: Annotated[float | None, Option(
        "--kill-at TIME", "end the job at this time, whatever its state", "timing.kill-at",
        values.finite, read="time")]
    if_late: Annotated[Literal["run", "cancel"] | None, Option(
        "--if-late run|cancel", "what to do if --start-at cannot be kept (default: run)",
        "timing.if-late")]
    alternatives: Annotated[Sequence[Mapping[str, Any]] | None, Option(
        "--or FLAGS...", "an equivalent request, which is used if it can start sooner: the size, "
        "limit or place in which it differs, as in --or='-g2 --requires=v100 -t3h'", read="flags",
        python="a list of mappings of these keywords")]
    or_shapes: Annotated[Names, Option(
        "--or-shape SHAPE...", "an equivalent request that differs only in its shape",
        "or-resources", values.shapes)]
    preemptible_after: Annotated[float | str | None, Option(
        "--preemptible-after DURATION", "after it has run this long, the job may be ended for a "
        "more urgent one", "preemptible-after", values.seconds)]
    on_preempt: Annotated[Literal["end", "suspend"] | None, Option(
        "--on-preempt end|suspend", "how the job makes way for a more urgent one (default: end); "
        "without --preemptible-after, it may have to at any time", "on-preempt")]
    requeue: Annotated[bool | None, Option(
        "--requeue --no-requeue", "whether the job queues again, without using a retry, when it is "
        "preempted (default: no) or its allocation ends (default: yes)", "requeue")]

    attributes: Annotated[Mapping[str, Any] | None, Option(
        "-S --setattr KEY[=VAL]...", "set a jobspec attribute; VAL is JSON or text, and ^KEY=FILE "
        "reads it from a JSON file", read="settings", apply=values.set_attributes,
        heading="other options")]
# fmt: on


OPTIONS: dict[str, Option] = {
    keyword: row.__metadata__[0] for keyword, row in JobOptions.__annotations__.items()
}
for _keyword, _option in OPTIONS.items():
    _option.keyword = _keyword
