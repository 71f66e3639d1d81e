"""A job's variables: those that `--export` passes on, and Slurm's own that are known at submit."""

import os
import pwd
import re
import subprocess
import sys
from itertools import pairwise

from headrace.client.jobspec.process import inherited_environment, os_text, working_directory
from headrace.compat.slurm.jobs.options import Given
from headrace.errors import HeadraceError
from headrace.formats.sizes import MEBIBYTE
from headrace.system.users import username
from headrace.system.variables import SLURM_JOB_VARIABLE, SLURM_PYTHON_VARIABLE

COMMANDS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "bin")
CLUSTER_NAME = "headrace"
# Filled in for each task at its launch.
OF_A_TASK = {
    "SLURM_PROCID": "{{task.id}}",
    "SLURM_LOCALID": "{{task.localid}}",
    "SLURM_NODEID": "{{node.id}}",
    "SLURMD_NODENAME": "{{node.name}}",
}

_LOGIN_SECONDS = 30
_SLURMS = ("SLURM_", "SRUN_")
_SAME_NAME = (
    *("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-core"),
    *("gpus", "gpus-per-node", "gpus-per-task", "gpu-bind", "distribution", "overcommit"),
    "threads-per-core",
)
_OF_THE_JOB = ("account", "qos", "dependency", "licenses")
_MEMORY = {"mem": "NODE", "mem-per-cpu": "CPU", "mem-per-gpu": "GPU"}


def exported(given: Given, *, logs_in: bool, in_step: bool = False) -> dict[str, str]:
    """Slurm's own variables pass whatever `--export` says, unless they describe another job."""
    own = inherited_environment()
    slurms = {os_text(k): os_text(v) for k, v in os.environ.items() if k.startswith(_SLURMS)}
    entries = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", given.get("export", "ALL"))
    modes = {entry.upper() for entry in entries}
    if "ALL" in modes:
        variables = (_of_login() if "get-user-env" in given else {}) | own
    else:
        variables = _of_login() if logs_in and "NIL" not in modes else {}
        variables |= {k: v for k, v in own.items() if k.startswith(("HEADRACE_", "FLUX_"))}
    for entry in entries:
        name, equals, value = os_text(entry).partition("=")
        if equals:
            variables[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
        elif name in own:
            variables[name] = own[name]
    if not in_step:
        variables = {k: v for k, v in variables.items() if k not in slurms or slurms[k] != v}
    return (slurms if in_step or "SLURM_JOB_ID" not in slurms else {}) | variables


def with_commands(variables: dict[str, str]) -> dict[str, str]:
    folders = variables.get("PATH", os.defpath).split(os.pathsep)
    search_path = os.pathsep.join([COMMANDS, *(each for each in folders if each != COMMANDS)])
    return variables | {"PATH": search_path, SLURM_PYTHON_VARIABLE: sys.executable}


def of_options(given: Given) -> dict[str, str]:
    names = {name: name for name in _SAME_NAME} | {name: f"job-{name}" for name in _OF_THE_JOB}
    names["export"] = "export-env"
    variables = {
        f"SLURM_{variable.upper().replace('-', '_')}": 1 if given[name] is True else given[name]
        for name, variable in names.items()
        if name in given
    }
    for name in _MEMORY.keys() & given.keys():
        variables[f"SLURM_MEM_PER_{_MEMORY[name]}"] = given[name] // MEBIBYTE
    return {name: os_text(str(value)) for name, value in variables.items()}


def of_submitter() -> dict[str, str]:
    return {
        "SLURM_CLUSTER_NAME": CLUSTER_NAME,
        "SLURM_SUBMIT_DIR": working_directory(),
        "SLURM_SUBMIT_HOST": os.uname().nodename,
        "SLURM_JOB_USER": username(os.geteuid()),
        "SLURM_JOB_UID": str(os.geteuid()),
        "SLURM_JOB_GID": str(os.getegid()),
        SLURM_JOB_VARIABLE: "none",  # until the job holds an instance
    }


def of_array(indexes: list[range]) -> dict[str, str]:
    steps = {later[0] - earlier[-1] for earlier, later in pairwise(indexes)}
    steps |= {1 for span in indexes if span[1:]}
    facts = {"COUNT": sum(map(len, indexes)), "MIN": indexes[0][0], "MAX": indexes[-1][-1]}
    facts["STEP"] = steps.pop() if len(steps) == 1 else 1
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}


def _of_login() -> dict[str, str]:
    """What a fresh login has. Slurm asks a node for this, and we ask the submitting host."""
    try:
        user = pwd.getpwuid(os.geteuid())
    except KeyError:
        return {}
    shell = user.pw_shell if user.pw_shell.endswith("sh") else "/bin/sh"
    bare = {"HOME": os.environ.get("HOME", user.pw_dir), "SHELL": shell, "PATH": os.defpath}
    bare |= dict.fromkeys(("USER", "LOGNAME"), user.pw_name)
    try:
        printed = subprocess.run(
            ["-" + os.path.basename(shell), "-c", r"printf '\0'; /usr/bin/env -0"],
            executable=shell,
            env=bare,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LOGIN_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        raise HeadraceError("--export: your login scripts did not end; give --export=NIL") from None
    pairs = (os_text(entry).partition("=") for entry in printed.split(b"\0")[1:])
    return bare | {name: value for name, _, value in pairs if name}
