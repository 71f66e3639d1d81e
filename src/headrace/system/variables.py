"""The environment variables by which a program finds the instances around it, and a job's own."""

import os
from collections.abc import Mapping

PARENTS_VARIABLE = "HEADRACE_PARENT_URIS"  # the enclosing instances, the nearest first
ID_PATH_VARIABLE = "HEADRACE_ID_PATH"  # the ids of the jobs that they lie in
WARNING_VARIABLE = "HEADRACE_WARNING_SIGNAL"  # one that a batch script's jobs get by themselves
# From `compat env`: the Python that has Headrace. Where it is set, FLUX_URI is ours to set too.
COMPAT_VARIABLE = "HEADRACE_PYTHON"
SLURM_PYTHON_VARIABLE = "HEADRACE_SLURM_PYTHON"  # the same, from `compat env --slurm`
# In a job from our own sbatch or salloc: how many instances lie around the one that holds it.
# Slurm's clients remove the variables that begin with SLURM_ before they call sbatch or srun.
SLURM_JOB_VARIABLE = "HEADRACE_SLURM_DEPTH"
GPU_VARIABLES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "CUDA_VISIBLE_DEVICES",
)
# As Open MPI 4 would take FLUX_JOB_ID for a sign that Flux's PMI library is there.
OPEN_MPI_ALONE = {"OMPI_MCA_schizo": "^flux", "OMPI_MCA_pmix_flux_priority": "0"}
OPEN_MPI_TOGETHER = {"OMPI_MCA_pmix": "^flux"}
OPEN_MPI_MEMORY_VARIABLE = "OMPI_MCA_btl_vader_backing_directory"

_OF_THE_OUTER_JOB = (
    "FLUX_JOB_ID",
    "FLUX_JOB_SIZE",
    "FLUX_JOB_NNODES",
    "FLUX_TASK_",
    "HEADRACE_NODE",
)
_HIDING = "HEADRACE_HIDDEN"  # is set where a job's variables are hidden, and begins their names
_OURS = ("HEADRACE_", "FLUX_")
# What Headrace reads on the user's behalf, and no interpreter takes for code.
_HEEDED = ("HOME", "TMPDIR", "XDG_", "LANG", "LC_", "TZ", *GPU_VARIABLES)


def hidden(environment: Mapping[str, str]) -> dict[str, str]:
    """A job's variables for Headrace's own Python, where PYTHONPATH or LD_PRELOAD must not act."""
    plain = {k: v for k, v in environment.items() if k.startswith(_OURS + _HEEDED)}
    renamed = {f"{_HIDING}_{k}": v for k, v in environment.items() if not k.startswith(_OURS)}
    return plain | renamed | {_HIDING: "1"}


def revealed(environment: Mapping[str, str]) -> dict[str, str]:
    """Undoes `hidden`, and keeps what has since been changed in Headrace's own variables."""
    if _HIDING not in environment:
        return dict(environment)
    ours = {k: v for k, v in environment.items() if k.startswith(_OURS) and k != _HIDING}
    return {name.removeprefix(f"{_HIDING}_"): value for name, value in ours.items()}


def slurm_instances(environment: Mapping[str, str]) -> list[str]:
    """Inside a job from our own sbatch or salloc: its instance's URI, and then those around it."""
    depth = environment.get(SLURM_JOB_VARIABLE, "")
    uris = [environment.get("HEADRACE_URI", ""), *environment.get(PARENTS_VARIABLE, "").split()]
    return uris[-int(depth) - 2 :] if depth.isdecimal() and len(uris) >= int(depth) + 2 else []


def is_in_slurm_job(environment: Mapping[str, str]) -> bool:
    """Whether commands here go to the instance of such a job, and not to one nested deeper."""
    return slurm_instances(environment)[:1] == [environment.get("HEADRACE_URI")]


def without_our_slurm(search_path: str) -> str:
    """A PATH on which Slurm's names are the real commands, whichever Headrace put its own there."""
    ours = os.path.join("headrace", "compat", "slurm", "bin")
    folders = search_path.split(os.pathsep)
    return os.pathsep.join(each for each in folders if not os.path.realpath(each).endswith(ours))


def within_instance(environment: Mapping[str, str]) -> dict[str, str]:
    """Turns the variables of a job's task into those of the instance that the job holds."""
    above = environment.get(PARENTS_VARIABLE, "")
    return {k: v for k, v in environment.items() if not k.startswith(_OF_THE_OUTER_JOB)} | {
        PARENTS_VARIABLE: f"{environment['HEADRACE_URI']} {above}".strip(),
        "FLUX_ENCLOSING_ID": environment["FLUX_JOB_ID"],
        ID_PATH_VARIABLE: environment["FLUX_JOB_ID_PATH"],
    }


def pointed_at(uri: str | None, environment: Mapping[str, str]) -> dict[str, str]:
    """A copy in which commands and Flux's clients use that instance, or with None no URI."""
    names = ["HEADRACE_URI", "FLUX_URI"] if COMPAT_VARIABLE in environment else ["HEADRACE_URI"]
    others = {name: value for name, value in environment.items() if name not in names}
    return others | (dict.fromkeys(names, uri) if uri else {})
