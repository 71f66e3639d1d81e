"""Slurm as a back end of the autoscaler. Its jobs are found by their name, which is ours alone."""

import math
import os
from collections.abc import Collection
from typing import Any

from headrace.config.providers import ProviderConfig
from headrace.protocol.ticket import Ticket
from headrace.providers.autoscaler import Allocation, Backend, Submitted
from headrace.providers.site import Site, exec_with_ticket
from headrace.providers.slurm.commands import Slurm, agent_step


class SlurmBackend(Backend):
    def __init__(
        self, site: Site, surroundings: dict[str, Any], name: str, config: ProviderConfig
    ) -> None:
        self.site = site
        self._config = config
        self._name = surroundings["name"] + (name and f"-{name}")
        self._slurm = Slurm(surroundings["settings"], site)
        self._minutes = math.ceil(config.seconds("time_limit") / 60)
        self.lifetime_seconds = self._minutes * 60

    def submit(self, ticket: Ticket, nodes: int) -> Submitted:
        script = [
            "#!/bin/bash",
            "unset SLURM_NTASKS SLURM_NPROCS SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK",
            *self._config.setup,
            exec_with_ticket(self.site.for_nodes(agent_step(nodes)), ticket),
        ]
        answer = self._slurm.run(
            *("sbatch", f"--output={self._log('%j')}", *self._config.options, "--parsable"),
            *(f"--job-name={self._name}", f"--nodes={nodes}", f"--time={self._minutes}"),
            *("--no-requeue", "--no-kill"),
            stdin="\n".join(script),
        )
        job = answer.strip().partition(";")[0]
        return Submitted(job, f"the Slurm job {job}", self._log(job))

    def status(self) -> dict[str, Allocation]:
        jobs = self._slurm.jobs(f"--name={self._name}", f"--user={self.site.userid}")
        return dict(sorted(jobs.items(), key=lambda item: int(item[0])))

    def cancel(self, ids: Collection[str]) -> None:
        self._slurm.run("scancel", *ids)

    def _log(self, job: str) -> str:
        return os.path.join(self.site.directory, f"slurm-{job}.log")
