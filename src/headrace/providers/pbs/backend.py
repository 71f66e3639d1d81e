"""PBS as a back end of the autoscaler. Its jobs are found by their name, which is ours alone."""

import math
import os
import re
from collections.abc import Collection

from headrace.config.providers import ProviderConfig
from headrace.errors import StateError
from headrace.protocol.ticket import Ticket
from headrace.providers.autoscaler import Allocation, Backend, Submitted
from headrace.providers.pbs.commands import Pbs
from headrace.providers.site import Site, exec_with_ticket
from headrace.system.daemon import python_command

LAUNCHER = "headrace.providers.pbs.launcher"


class PbsBackend(Backend):
    def __init__(self, site: Site, job_name: str, config: ProviderConfig) -> None:
        self.site = site
        self._name = job_name
        self._config = config
        self._pbs = Pbs(site)
        self._request = _resource_request(config)
        self.lifetime_seconds = math.ceil(config.seconds("time_limit"))

    def submit(self, ticket: Ticket, nodes: int) -> Submitted:
        launcher = exec_with_ticket(self.site.for_nodes(python_command(LAUNCHER)), ticket)
        minutes, seconds = divmod(int(self.lifetime_seconds), 60)
        walltime = f"walltime={minutes // 60}:{minutes % 60:02}:{seconds:02}"
        job = self._pbs.run(
            *("qsub", "-f", "-m", "n", "-S", "/bin/bash", *self._request, *self._config.options),
            *("-N", self._name, "-l", walltime, "-r", "n", "-j", "oe"),
            *("-o", self.site.directory + "/"),
            stdin="\n".join(["#!/bin/bash", *self._config.setup, launcher]),
        ).split()[-1]
        return Submitted(job, f"the PBS job {job}", os.path.join(self.site.directory, job + ".OU"))

    def status(self) -> dict[str, Allocation]:
        jobs = self._pbs.jobs(*self._pbs.run("qselect", "-N", self._name).split())
        return dict(sorted(jobs.items(), key=lambda item: int(item[0].partition(".")[0])))

    def cancel(self, ids: Collection[str]) -> None:
        self._pbs.run("qdel", *ids)

    def restart(self, ticket: Ticket, key: str, host: str) -> None:
        """`pbsdsh` works only within the job, so the launcher there sees to this."""


def _resource_request(config: ProviderConfig) -> list[str]:
    """One chunk a node, each on a host of its own, unless `options` say what to ask for."""
    options = " ".join(config.options)
    request = [] if "place=" in options else ["-l", "place=scatter"]
    if given := re.search(r"select=([^\s,]+)", options):
        counts = (chunk.partition(":")[0] for chunk in given[1].split("+"))
        if sum(int(count) if count.isdigit() else 1 for count in counts) != config.nodes:
            raise StateError(f"{given[0]} is not nodes = {config.nodes} chunks; make the two agree")
        return request
    memory = config.memory_bytes and f"{config.memory_bytes >> 10}kb"
    amounts = {"ncpus": config.cores, "ngpus": config.gpus, "mem": memory}
    chunk = "".join(f":{name}={amount}" for name, amount in amounts.items() if amount)
    return [*request, "-l", f"select={config.nodes}{chunk}"]
