"""`attributes.system.slurm`, which marks a job from Slurm's commands and holds their options.

The manager reads only the few keys here. They shape the variables that it gives the job's tasks.
"""

from typing import NamedTuple

from headrace.formats.tree import Tree
from headrace.model.jobspec.check import check_positive


class SlurmRequest(NamedTuple):
    is_step: bool = False  # of the job that holds this instance
    ntasks: int = 0  # these two are 0 unless they were asked for
    per_node: int = 0
    cpus: int = 1
    last_index: int | None = None  # of its array


def read_slurm_request(table: Tree) -> SlurmRequest:
    counts = {"ntasks": 0, "ntasks-per-node": 0, "cpus-per-task": 1}
    for key in counts.keys() & table.keys():
        check_positive(table[key], f"attributes.system.slurm.{key}")
    ntasks, per_node, cpus = (table.get(*item) for item in counts.items())
    last = table["last-index"] if type(table.get("last-index")) is int else None
    return SlurmRequest(bool(table.get("step")), ntasks, per_node, cpus, last)
