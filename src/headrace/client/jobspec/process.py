"""What a job inherits from the submitting process: its directory, variables, limits and umask."""

import os
import sys
from collections.abc import Collection, Mapping
from functools import lru_cache

from headrace.client.link.address import PathLike
from headrace.errors import FormatError
from headrace.formats.rlimits import MACHINE_RLIMITS
from headrace.formats.tree import Tree, get_path
from headrace.system.limits import UNLIMITED, current_umask, soft_limits
from headrace.system.variables import (
    OPEN_MPI_ALONE,
    OPEN_MPI_MEMORY_VARIABLE,
    OPEN_MPI_TOGETHER,
    SLURM_JOB_VARIABLE,
    is_in_slurm_job,
)

# Variables that describe the job in which the submit runs. They would be wrong in the new job.
_OWN_JOB_PREFIXES = (
    "FLUX_JOB_",
    "FLUX_TASK_",
    "HEADRACE_TAG",
    "HEADRACE_NODE_",
    "HEADRACE_JOB_PROVIDERS",
    "HEADRACE_ATT",
    "HEADRACE_WARNING_",
    SLURM_JOB_VARIABLE,
    "SLURM_",
    "SLURMD_",
    "SRUN_",
    "PBS_",
    "PMI_",
    "PMIX_",
)
# Of those, what the jobs of a Slurm script keep: which job they lie in, but not its size.
_ENCLOSING_SLURM_JOB = (
    *("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME", "SLURM_ARRAY_", "SLURM_SUBMIT_"),
    *("SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT", SLURM_JOB_VARIABLE),
)
# And what holds for any job: where `qsub` was run, and how PBS's commands find their server.
_PBS_SETTINGS = ("PBS_O_", "PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER", "PBS_EXEC", "PBS_HOME")
_TORCH_VARIABLES = (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
)


class Limits(dict[str, int]):
    """Soft limits, of which only some were asked for. The others are this process's."""

    asked: Collection[str] = ()


def with_inheritance(template: Tree) -> Tree:
    """A copy that records what its jobs inherit from this process, and no jobspec says."""
    attributes = template["attributes"]
    system = attributes.get("system", {})
    inherited = {
        "umask": current_umask(),
        "nice": max(0, os.getpriority(os.PRIO_PROCESS, 0)),
        "rlimits": machine_limits_in(get_path(system, "shell.options.rlimit", {})),
    }
    return template | {"attributes": attributes | {"system": {"inherited": inherited} | system}}


def machine_limits_in(limits: object) -> list[str]:
    """Those that would stay on this machine, since they merely repeat this process's own."""
    if not isinstance(limits, Mapping):
        return []
    own = soft_limits(MACHINE_RLIMITS)
    return [name for name, value in own.items() if limits.get(name) == value != UNLIMITED]


def working_directory(path: PathLike | None = None) -> str:
    try:
        return os_text(os.path.abspath(path or os.getcwd()))
    except FileNotFoundError:
        raise FormatError(
            "the current directory has been deleted; change to another, or give --cwd"
        ) from None


def inherited_environment() -> dict[str, str]:
    """This process's variables. The result is shared between calls, so do not change it."""
    # Decoding the environment costs more than all the rest of a jobspec.
    return _decoded(tuple(getattr(os.environ, "_data", os.environb).items()))


def os_text(value: PathLike | bytes) -> str:
    """An argument or a path, as text whose UTF-8 is the bytes that this process would use."""
    if type(value) is str and (value.isascii() or sys.getfilesystemencoding() == "utf-8"):
        return value
    try:
        return os.fsencode(value).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # the system cannot have supplied it, so it is already text
        return str(value)
    except TypeError:
        raise FormatError(f"{value!r} must be a string or a path") from None


@lru_cache(maxsize=1)
def _decoded(variables: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    decoded = {os_text(name): os_text(value) for name, value in variables if name}
    if "HEADRACE_TAG" in decoded and "WORLD_SIZE" in decoded:  # set by us, and not by the user
        for name in _TORCH_VARIABLES:
            decoded.pop(name, None)
    if "HEADRACE_TAG" in decoded:
        ours = OPEN_MPI_ALONE | OPEN_MPI_TOGETHER
        ours[OPEN_MPI_MEMORY_VARIABLE] = decoded.get("FLUX_JOB_TMPDIR", "")
        decoded = {key: value for key, value in decoded.items() if ours.get(key) != value}
    kept = (*_PBS_SETTINGS, *(_ENCLOSING_SLURM_JOB if is_in_slurm_job(decoded) else ()))
    return {
        key: value
        for key, value in decoded.items()
        if not key.startswith(_OWN_JOB_PREFIXES) or key.startswith(kept)
    }
