"""Slurm as a back end of the autoscaler. Its jobs are found by their name, which is ours alone.

With `--clusters` among the options, the jobs are on other clusters. If it names several, whose ids
may be the same, an allocation's id is `JOB@CLUSTER`.
"""

import argparse
import math
import os
from collections.abc import Collection
from typing import Any

import msgspec

from headrace.config.groups import Levels
from headrace.config.providers import ProviderConfig
from headrace.protocol.ticket import Ticket
from headrace.providers.autoscaler import Allocation, Backend, Submitted
from headrace.providers.site import Site, exec_with_ticket
from headrace.providers.slurm.commands import Slurm, agent_launcher
from headrace.providers.slurm.topology import find_topology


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
        self._clusters = _clusters_in(config.options)
        self._several = len(self._clusters) > 1 or self._clusters == ["all"]

    def submit(self, ticket: Ticket, nodes: int) -> Submitted:
        script = [
            "#!/bin/bash",
            *self._config.setup,
            exec_with_ticket(
                self.site.for_nodes(agent_launcher(names_cluster=self._several)), ticket
            ),
        ]
        answer = self._slurm.run(
            *("sbatch", f"--output={self._log('%j')}", *self._config.options, "--parsable"),
            *(f"--job-name={self._name}", f"--nodes={nodes}", f"--time={self._minutes}"),
            *("--no-requeue", "--no-kill"),
            stdin="\n".join(script),
        )
        job, _, cluster = answer.strip().rpartition("\n")[2].partition(";")
        if cluster and not self._several:
            self._clusters = [cluster]
        title = f"the Slurm job {job}" + (cluster and f" on {cluster}")
        return Submitted(self._id(job, cluster), title, self._log(job))

    def status(self) -> dict[str, Allocation]:
        if self._clusters == ["all"]:
            listing = (
                "sacctmgr",
                "--noheader",
                "--parsable2",
                "list",
                "clusters",
                "format=Cluster",
            )
            self._clusters = self._slurm.run(*listing).split()
        ours = f"--name={self._name}", f"--user={self.site.userid}"
        return {
            self._id(job, cluster): allocation
            for cluster in self._clusters or [""]
            for job, allocation in sorted(
                self._slurm.jobs(*ours, *_on(cluster)).items(), key=lambda item: int(item[0])
            )
        }

    def cancel(self, ids: Collection[str]) -> None:
        for cluster in self._clusters or [""]:
            jobs = (key.partition("@")[0] for key in ids)
            if there := [job for job in jobs if self._id(job, cluster) in ids]:
                self._slurm.run("scancel", *_on(cluster), *there)

    def restart(self, ticket: Ticket, key: str, host: str) -> None:
        if not self._clusters:  # srun cannot add a step to a job of another cluster
            launcher = self.site.for_nodes(agent_launcher(key, host))
            self.site.start(launcher, msgspec.json.encode(ticket).decode(), self._slurm.variables)

    def find_topology(self) -> Levels:
        return find_topology(self._slurm, self._clusters)

    def _id(self, job: str, cluster: str) -> str:
        return f"{job}@{cluster}" if self._several else job

    def _log(self, job: str) -> str:
        return os.path.join(self.site.directory, f"slurm-{job}.log")


def _clusters_in(options: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-M", "--clusters", "--cluster", nargs="?")
    names: str = parser.parse_known_args(options)[0].clusters or ""
    return [name for name in names.split(",") if name]


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
