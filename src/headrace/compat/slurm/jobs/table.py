"""The table of the options of sbatch, salloc and srun.

It serves the command line, the input variables, `#SBATCH` lines and `--help`. Each of Slurm's
options is in one of three lists: honoured, advice that gets a warning, or refused.
"""

from collections.abc import Callable
from functools import cache

from headrace.compat.slurm.jobs import values
from headrace.errors import FormatError

Reader = Callable[[str], object]

_PREFIXES = {"sbatch": "SBATCH_", "salloc": "SALLOC_", "srun": "SLURM_"}


class Option:
    """`usage` is the flags, a name for their value (in brackets if optional), and `$VARIABLE`s.

    A variable that begins with `_` takes its command's prefix. A number is stored as it is read.
    Other text is checked by `read`, and stored as it was typed.
    """

    def __init__(self, usage: str, help: str = "", read: Reader = str, only: str = "") -> None:
        words = usage.split()
        self.flags = [word for word in words if word.startswith("-")]
        self.name = next(flag[2:] for flag in self.flags if flag.startswith("--"))
        self.value = next((word for word in words if word[0] not in "-$"), "")
        self.needs_value = bool(self.value) and (self.value[0], self.value[-1]) != ("[", "]")
        self.commands = only.split() or list(_PREFIXES)
        self.help, self.read = help, read
        self._variables = [word[1:] for word in words if word.startswith("$")]

    def variables(self, command: str) -> list[str]:
        """The later ones override the earlier."""
        own = (command.upper(), "SLURM") if command == "srun" else command.upper()
        names = (_PREFIXES[command] + v[1:] if v[0] == "_" else v for v in self._variables)
        return [name for name in names if name.startswith(own)]


def _one_of(*choices: str) -> Reader:
    def read(text: str) -> None:
        if text.lower() not in choices:
            raise FormatError(f"{text!r} is not offered; give {' or '.join(choices)}")

    return read


_COUNT, _ONE = values.count, _one_of("1")
_MPI = _one_of("none", "pmi2", "pmix", "pmix_v3", "pmix_v4", "pmix_v5", "list")
_BATCH, _STEP, _TASKS, _WAITING = "sbatch", "srun", "sbatch srun", "salloc srun"

# fmt: off
HONOURED = [
    Option("-N --nodes N[-MAX] $SLURM_NNODES $SLURM_JOB_NUM_NODES", "nodes", values.node_range),
    Option("-n --ntasks N $SLURM_NPROCS $SLURM_NTASKS", "tasks", _COUNT),
    Option("--ntasks-per-node --tasks-per-node N $SLURM_NTASKS_PER_NODE", "tasks a node", _COUNT),
    Option("--ntasks-per-gpu N", "tasks for each GPU", _COUNT),
    Option("-c --cpus-per-task N $SLURM_CPUS_PER_TASK $SRUN_CPUS_PER_TASK", "cores a task", _COUNT),
    Option("--cpus-per-gpu N $_CPUS_PER_GPU", "cores for each GPU", _COUNT),
    Option("--mincpus N", "cores on each node, at least", _COUNT),
    Option("-G --gpus [MODEL:]N $_GPUS", "GPUs in all", values.gpus),
    Option("--gpus-per-node [MODEL:]N $_GPUS_PER_NODE", "GPUs a node", values.gpus),
    Option("--gpus-per-task [MODEL:]N $_GPUS_PER_TASK", "GPUs a task", values.gpus),
    Option("--gres NAME[:MODEL][:N],... $_GRES", "GPUs or units of a pool, a node", values.gres),
    Option("-L --licenses NAME[:N],...", "units of pools", values.licenses),
    Option("--mem SIZE $_MEM_PER_NODE", "memory a node", values.memory),
    Option("--mem-per-cpu SIZE $_MEM_PER_CPU", "memory a core", values.memory),
    Option("--mem-per-gpu SIZE $_MEM_PER_GPU", "memory a GPU", values.memory),
    Option("--exclusive [WHOM] $_EXCLUSIVE", "whole nodes; in a step, the same as --exact"),
    Option("-s --oversubscribe", "lets cores be shared, which they never are"),
    Option("-O --overcommit $_OVERCOMMIT", "more tasks than cores"),
    Option("--hint nomultithread $_HINT", "a CPU is always a core",
           _one_of("nomultithread", "compute_bound")),
    Option("--threads-per-core 1 $_THREADS_PER_CORE", "the same", _ONE),
    Option("--ntasks-per-core 1", "the same", _ONE),
    Option("-C --constraint FEATURES $_CONSTRAINT", "properties of its nodes", values.constraint),
    Option("-w --nodelist HOSTS", "these nodes"),
    Option("-x --exclude HOSTS", "none of these nodes"),
    Option("--use-min-nodes $_USE_MIN_NODES", "the least of a range of nodes"),

    Option("-t --time LIMIT $_TIMELIMIT", "the time limit", values.time_limit),
    Option("--time-min LIMIT", "allows a shorter limit, which it never gets", values.time_limit),
    Option("--signal SIG[@SECONDS]|B:SIG $_SIGNAL", "warn the steps, or with B: the script, before "
           "the time limit", values.warning),
    Option("-b --begin TIME", "start no sooner", values.moment),
    Option("--deadline TIME", "start only if the time limit ends by then", values.moment),
    Option("-I --immediate [SECONDS] $_IMMEDIATE", "start by then, or fail", _COUNT, _WAITING),
    Option("-d --dependency TYPE:ID,...", "after, afterok, afternotok, afterany, aftercorr or "
           "singleton"),
    Option("--kill-on-invalid-dep yes", "a job whose dependency fails is always ended",
           _one_of("yes"), _BATCH),
    Option("-H --hold", "queue it held"),
    Option("--nice [N]", "lower its urgency", values.integer),
    Option("--requeue $_REQUEUE", "queue it again if it is preempted", only=_BATCH),
    Option("--no-requeue $_NO_REQUEUE", "never queue it again", only=_BATCH),
    Option("-a --array INDEXES[%N] $_ARRAY_INX", "a job for each index", values.array, _BATCH),

    Option("-J --job-name NAME $_JOB_NAME", "its name"),
    Option("-p --partition NAME $_PARTITION", "the queue, or a label"),
    Option("-A --account NAME $_ACCOUNT", "the bank, or a label"),
    Option("-q --qos NAME $_QOS", "a label"),
    Option("--comment TEXT", "a label"),
    Option("--wckey TEXT $_WCKEY", "a label"),
    Option("-M --clusters --cluster headrace", "this instance", _one_of("headrace", "all")),

    Option("-D --chdir DIR", "the working directory"),
    Option("--export ALL|NONE|NIL|[ALL,]NAME[=VALUE],... $SBATCH_EXPORT $SLURM_EXPORT_ENV "
           "$SRUN_EXPORT_ENV", "the variables that it gets", only=_TASKS),
    Option("--get-user-env [MODE] $_GET_USER_ENV", "add the variables of a login", only=_BATCH),
    Option("--propagate [LIMITS]", "the soft limits that it gets", only=_TASKS),
    Option("-i --input PATTERN $SBATCH_INPUT $SRUN_INPUT", "standard input", only=_TASKS),
    Option("-o --output PATTERN $SBATCH_OUTPUT $SRUN_OUTPUT", "standard output", only=_TASKS),
    Option("-e --error PATTERN $SBATCH_ERROR $SRUN_ERROR", "standard error", only=_TASKS),
    Option("--open-mode append|truncate $_OPEN_MODE", "for those files",
           _one_of("append", "truncate", "a", "t"), _TASKS),
    Option("-m --distribution SCHEME $_DISTRIBUTION", "block, cyclic or plane=N", values.task_map),
    Option("--gpu-bind TYPE $_GPU_BIND", "which GPUs a task sees", values.binding),
    Option("--wait-all-nodes 0|1 $_WAIT_ALL_NODES", "a step always waits for its nodes",
           _one_of("0", "1"), "sbatch salloc"),

    Option("--wrap COMMAND", "a shell command in the place of a script", only=_BATCH),
    Option("--parsable", "print only the id", only=_BATCH),
    Option("-W --wait $SBATCH_WAIT", "exit when the job ends, with its status", only=_BATCH),
    Option("--ignore-pbs $_IGNORE_PBS", "#PBS lines are never read", only=_BATCH),
    Option("--no-shell", "exit once the job has its nodes", only="salloc"),
    Option("--no-bell", "there is no bell", only="salloc"),

    Option("--jobid ID", "run as a step of this job", only=_STEP),
    Option("--exact $_EXACT", "take only the cores that the tasks need", only=_STEP),
    Option("--overlap $_OVERLAP", "share the job's cores and GPUs with other steps", only=_STEP),
    Option("--external-launcher", "the same as --overlap", only=_STEP),
    Option("-r --relative N", "begin at this node of the job", lambda t: _COUNT(t, 0), _STEP),
    Option("--mpi TYPE $SLURM_MPI_TYPE", "pmi2, pmix or none", _MPI, _STEP),
    Option("--cpu-bind --cpu_bind TYPE $_CPU_BIND", "a task's cores", values.binding, _STEP),
    Option("--multi-prog", "the command is a file of ranks and their commands", only=_STEP),
    Option("-l --label $_LABELIO", "put the task's rank before each line", only=_STEP),
    Option("-u --unbuffered $_UNBUFFEREDIO", "do not wait for whole lines", only=_STEP),
    Option("--pty", "give task 0 a terminal", only=_STEP),
    Option("-K --kill-on-bad-exit [0|1] $_KILL_BAD_EXIT", "end all tasks if one fails",
           _one_of("0", "1"), _STEP),
    Option("-W --wait SECONDS $_WAIT", "end all tasks this long after the first",
           lambda text: _COUNT(text, 0), _STEP),

    Option("-Q --quiet", "print only errors"),
    Option("-v --verbose", "there is nothing more to print"),
    Option("-h --help --usage", "print this"),
]

# These tune a job or report on it. Its results are the same without them.
ADVICE = [Option(usage) for usage in (
    "--mail-type X", "--mail-user X", "--acctg-freq X", "--profile X", "--cpu-freq X",
    "--gpu-freq X", "--mem-bind X", "--switches X", "--prefer X", "--tmp X", "--gres-flags X",
    "--delay-boot X", "--network X",
)]

REFUSED = [Option(usage) for usage in (
    "--batch X", "--bb X", "--bbf X", "--bcast [X]", "--cluster-constraint X", "--container X",
    "--container-id X", "--contiguous", "-S --core-spec X", "--cores-per-socket X", "--epilog X",
    "--export-file X", "--extra X", "-B --extra-node-info X", "--gid X", "--gpus-per-socket X",
    "--het-group X", "--mcs-label X", "-k --no-kill [X]", "-F --nodefile X",
    "--ntasks-per-socket X", "-E --preserve-env", "--priority X", "--prolog X", "--reboot",
    "--reservation X $_RESERVATION", "--resv-ports [X]", "--segment X", "--sockets-per-node X",
    "--spread-job", "--task-epilog X", "--task-prolog X", "--test-only", "--thread-spec X",
    "--tres-bind X", "--tres-per-task X", "--uid X", "--x11 [X]",
)]
# fmt: on


@cache
def by_flag(command: str) -> dict[str, Option]:
    options = (each for each in (*HONOURED, *ADVICE, *REFUSED) if command in each.commands)
    return {flag: option for option in options for flag in option.flags}
