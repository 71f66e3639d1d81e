"""Enters a running job from outside, for `salloc` and `srun --jobid`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.client.instance import Instance, pool_of
from headrace.client.nesting.reaching import find_nest, reach
from headrace.client.numbers import numbers_of
from headrace.compat.slurm.jobs import environment
from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.formats.tree import get_path
from headrace.model.job import slurm_variables
from headrace.model.job.number import JobNumber
from headrace.model.jobspec.slurm import read_slurm_request
from headrace.model.resources.rset import ResourceSet
from headrace.system.variables import PARENTS_VARIABLE, SLURM_JOB_VARIABLE, pointed_at


@contextmanager
def entered(cluster: Instance, job_id: JobID, wait: bool) -> Iterator[dict[str, str]]:
    """Gives this process's variables as they would be within the job."""
    pool, job = pool_of(cluster), cluster.job(job_id)
    if not (wait or job.info().running):
        raise RefusedError(job.why())
    if not (nest := find_nest(pool, job_id, wait=True)) or not nest["active"]:
        raise RefusedError(job.why() if wait else "only a job of sbatch or salloc takes steps")
    info, jobspec = job.info(), job.jobspec()
    held = ResourceSet.from_dict(job.resources().resource_set)
    asked = read_slurm_request(get_path(jobspec, "attributes.system.slurm", {}))
    number = numbers_of(pool, [job_id]).get(job_id) or JobNumber(int(job_id))
    stored = get_path(jobspec, "attributes.system.environment", {})
    found = {name: value for name, value in stored.items() if name.startswith("SLURM_")}
    found |= slurm_variables.of_job(number, info.name, info.queue, asked, held)
    if gpus := min(len(node.gpus) for node in held.nodes):
        found["SLURM_GPUS_ON_NODE"] = gpus
    above = os.environ.get(PARENTS_VARIABLE, "").split()
    found |= {PARENTS_VARIABLE: " ".join([cluster.uri, *above]), SLURM_JOB_VARIABLE: len(above)}
    found["FLUX_ENCLOSING_ID"] = job_id.f58plain
    stale = ("SLURM_", "FLUX_JOB_ID") if "SLURM_JOB_ID" in os.environ else ("FLUX_JOB_ID",)
    own = {name: value for name, value in os.environ.items() if not name.startswith(stale)}
    variables = environment.with_commands(own) | {k: str(v) for k, v in found.items()}
    with reach(nest) as address:
        yield pointed_at(address.uri, variables)
