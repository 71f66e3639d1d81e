"""Slurm's variables as `start` saw them, stored for a later manager that does not inherit them."""

import contextlib
import json
import os
from typing import Any

from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir
from headrace.system.variables import SLURM_JOB_VARIABLE

_FILE_NAME = "slurm.json"
_SUCCESSOR_FILE_NAME = "slurm-successor"
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_SITE_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION")


def allocation_id(job: str, restarts: str | None) -> str:
    """A job that Slurm requeues, as after a preemption, comes back with its id but other nodes."""
    return f"{job}.{restarts}" if restarts not in (None, "0") else job


def connection_settings() -> dict[str, str]:
    return _variables(*_CONNECTION)


def surroundings() -> dict[str, Any]:
    parts = range(int(os.environ.get("SLURM_HET_SIZE") or 0))
    components = list(_variables(*(f"SLURM_JOB_ID_HET_GROUP_{part}" for part in parts)).values())
    job = None if SLURM_JOB_VARIABLE in os.environ else os.environ.get("SLURM_JOB_ID")
    return {
        "job": components[0] if components else job,
        "components": components,
        "restarts": os.environ.get("SLURM_RESTART_COUNT"),
        # The shell of salloc runs on a login node, and outlives the job.
        "host": os.uname().nodename if "SLURMD_NODENAME" in os.environ else None,
        "settings": _variables(*_CONNECTION, *_SITE_DEFAULTS),
    }


def note_surroundings(state: StateDir) -> dict[str, Any]:
    noted = surroundings() | {"name": noted_surroundings(state).get("name") or _new_job_name()}
    write_atomically(state.join(_FILE_NAME), json.dumps(noted).encode())
    return noted


def noted_surroundings(state: StateDir) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError), open(state.join(_FILE_NAME), "rb") as file:
        return dict(json.load(file))
    return {}


def note_successor(state: StateDir, job: str | None) -> None:
    write_atomically(state.join(_SUCCESSOR_FILE_NAME), (job or "").encode())


def noted_successor(state: StateDir) -> str | None:
    """The job that `--resubmit` queued last."""
    with contextlib.suppress(OSError), open(state.join(_SUCCESSOR_FILE_NAME), "rb") as file:
        return file.read().decode(errors="replace") or None
    return None


def copy_surroundings(state: StateDir, copy: StateDir) -> None:
    """The copy gets a job name of its own, or it would find and cancel the original's jobs."""
    if noted := noted_surroundings(state):
        noted |= {"job": None, "name": _new_job_name()}
        write_atomically(copy.join(_FILE_NAME), json.dumps(noted).encode())


def _new_job_name() -> str:
    return "headrace-" + os.urandom(6).hex()


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
