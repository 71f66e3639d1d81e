"""Puts a trace's machine into racks, since a trace says nothing of where its jobs ran."""

from dataclasses import replace

import msgspec

from headrace.config.settings import ResourcesConfig
from headrace.formats import idset
from headrace.model.resources.grouping import Grouping
from headrace.sim.workload import Workload

LEVEL = "rack"


def put_in_racks(workload: Workload, nodes_each: int) -> None:
    ranks = [node.whole.rank for node in workload.nodes]
    firsts = range(0, len(ranks), nodes_each)
    racks = {f"r{n}": idset.encode(ranks[at : at + nodes_each]) for n, at in enumerate(firsts)}
    resources = ResourcesConfig(groups={LEVEL: racks})
    workload.config = msgspec.structs.replace(workload.config, resources=resources)


def keep_jobs_in_one_rack(workload: Workload, nodes_each: int) -> None:
    """Gives `--same=rack` to each job that a rack can hold."""
    rack_cores = sum(len(node.whole.cores) for node in workload.nodes[:nodes_each])
    for template in {id(job.template): job.template for job in workload.jobs}.values():
        if template.shape.least.cores <= rack_cores:
            template.shape = replace(template.shape, grouping=Grouping(((LEVEL, 1),)))
