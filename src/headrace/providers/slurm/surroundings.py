"""Slurm's variables as `start` saw them, stored for a later manager that does not inherit them."""

import contextlib
import json
import os
from typing import Any

from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir

_FILE_NAME = "slurm.json"
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_SITE_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION")
_MEMORY = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")


def note_surroundings(state: StateDir) -> dict[str, Any]:
    noted = {
        "job": os.environ.get("SLURM_JOB_ID"),
        "settings": _variables(*_CONNECTION, *_SITE_DEFAULTS),
        "memory": _variables(*_MEMORY),
        "name": noted_surroundings(state).get("name") or _new_job_name(),
    }
    write_atomically(state.join(_FILE_NAME), json.dumps(noted).encode())
    return noted


def noted_surroundings(state: StateDir) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError), open(state.join(_FILE_NAME), "rb") as file:
        return dict(json.load(file))
    return {}


def copy_surroundings(state: StateDir, copy: StateDir) -> None:
    """The copy gets a job name of its own, or it would find and cancel the original's jobs."""
    if noted := noted_surroundings(state):
        noted |= {"job": None, "name": _new_job_name()}
        write_atomically(copy.join(_FILE_NAME), json.dumps(noted).encode())


def _new_job_name() -> str:
    return "headrace-" + os.urandom(6).hex()


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
