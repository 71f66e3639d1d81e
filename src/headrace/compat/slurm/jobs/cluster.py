"""Which instance stands for Slurm's cluster. Inside a job, it is the one that holds the job."""

import os

from headrace.system.variables import PARENTS_VARIABLE, slurm_instances


def turn_to_cluster() -> None:
    """Points this process's environment at the cluster. Outside a job it does nothing."""
    if instances := slurm_instances(os.environ):
        os.environ["HEADRACE_URI"], os.environ[PARENTS_VARIABLE] = (
            instances[1],
            " ".join(instances[2:]),
        )
        for name in ("FLUX_JOB_ID", "FLUX_ENCLOSING_ID"):
            os.environ.pop(name, None)
