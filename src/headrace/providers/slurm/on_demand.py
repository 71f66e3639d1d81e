"""Submits Slurm allocations as the queue needs them, and gives idle ones back.

They are found again by their job name, so a manager that crashes loses track of none.
"""

import math
import os
import shlex
import time
from typing import Any

import msgspec

from headrace.config.settings import ProviderConfig
from headrace.errors import HeadraceError
from headrace.formats import duration
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.providers.slurm.commands import Slurm, SlurmJob, agent_step
from headrace.system.statedir import StateDir

_LONGEST_BACK_OFF_SECONDS = 900.0
_START_UP_SECONDS = 10.0  # of an allocation's time, which go by before its agents can take a job


class SlurmOnDemand(Provider):
    grows = gives_back = True

    def __init__(
        self, state: StateDir, surroundings: dict[str, Any], config: ProviderConfig
    ) -> None:
        self._state = state
        self._config = config
        self._name = surroundings["name"]
        self._slurm = Slurm(surroundings["settings"])
        self._minutes = math.ceil(config.seconds("time_limit") / 60)
        self.most_nodes = config.max_nodes
        self.longest_seconds = self._minutes * 60 - _START_UP_SECONDS
        self._unproven: set[str] = set()  # submitted, and no agent heard from yet
        self._failures = 0
        self._not_before = 0.0
        self._problem: str | None = None

    def tend(self, ticket: Ticket, demand: Demand) -> Supply:
        jobs = self._jobs()
        self._judge(jobs, demand)
        coming = [key for key in jobs if key not in demand.joined and key not in demand.spent]
        wanted = math.ceil(demand.nodes / self._config.nodes)
        surplus = [key for key in coming[wanted:] if not jobs[key].running]
        if unwanted := [*surplus, *demand.spent.intersection(jobs)]:
            self._slurm.run("scancel", *unwanted)
            self._unproven.difference_update(unwanted)
            jobs = {key: job for key, job in jobs.items() if key not in unwanted}
        room = (
            self._config.max_nodes - sum(job.nodes for job in jobs.values())
        ) // self._config.nodes
        for _ in range(min(wanted - len(coming), room)):
            if time.monotonic() >= self._not_before:
                self._submit(ticket)
        ends = {key: job.end for key, job in jobs.items() if job.running}
        return Supply(ends, problem=self._problem)

    def stop(self) -> None:
        if jobs := self._jobs():
            self._slurm.run("scancel", *jobs)

    def _jobs(self) -> dict[str, SlurmJob]:
        jobs = self._slurm.jobs(f"--name={self._name}", f"--user={os.geteuid()}")
        return dict(sorted(jobs.items(), key=lambda item: int(item[0])))

    def _judge(self, jobs: dict[str, SlurmJob], demand: Demand) -> None:
        if self._unproven & demand.joined:
            self._failures, self._problem = 0, None
        self._unproven -= demand.joined
        for key in self._unproven - jobs.keys():
            self._unproven.remove(key)
            self._back_off(
                f"the Slurm job {key} ended before an agent joined; see {self._log(key)}"
            )

    def _submit(self, ticket: Ticket) -> None:
        config = self._config
        step = shlex.join(agent_step(config.nodes))
        script = "\n".join(
            [
                "#!/bin/bash",
                "unset SLURM_NTASKS SLURM_NPROCS SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK",
                *config.setup,
                f"exec {step} <<'TICKET'",
                msgspec.json.encode(ticket).decode(),
                "TICKET\n",
            ]
        )
        try:
            answer = self._slurm.run(
                *("sbatch", f"--output={self._log('%j')}", *config.options, "--parsable"),
                *(f"--job-name={self._name}", f"--nodes={config.nodes}", f"--time={self._minutes}"),
                *("--no-requeue", "--no-kill"),
                stdin=script,
            )
        except HeadraceError as error:
            self._back_off(str(error))
        else:
            self._unproven.add(answer.strip().partition(";")[0])

    def _back_off(self, problem: str) -> None:
        seconds = self._config.seconds("back_off") * 2 ** min(self._failures, 20)
        seconds = min(seconds, _LONGEST_BACK_OFF_SECONDS)
        self._failures += 1
        self._not_before = time.monotonic() + seconds
        self._problem = f"{problem}; the next try comes after {duration.encode(seconds)}"

    def _log(self, job: str) -> str:
        return self._state.join(f"slurm-{job}.log")
