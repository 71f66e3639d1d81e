"""Makes a workload of the jobs that an instance has run, on its own nodes and queues.

A job arrives when its dependencies were met, and runs for as long as its last attempt did.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.config.groups import levels_of
from headrace.config.settings import Config
from headrace.core.ledger import Node
from headrace.core.template import Template, read_template
from headrace.formats.allocation_id import qualified
from headrace.model.job.info import JobInfo
from headrace.model.job.urgency import DEFAULT
from headrace.model.resources.gpus import Gpu
from headrace.model.resources.rset import whole_node
from headrace.protocol import replies
from headrace.sim.workload import SimulatedJob, Workload, pace


def read_history(
    resources: replies.Resources, pages: Iterable[tuple[list[JobInfo], replies.Templates]]
) -> Workload:
    """Takes the manager's replies: its resources, and pages of ended jobs with their templates."""
    documents: dict[int, Any] = {}

    @cache
    def template(
        key: int, duration: float, queue: str | None, bank: str | None, number: int
    ) -> Template:
        """`duration` is the limit with which it ran, as the equivalent request of that number."""
        whole = read_template(documents[key])
        duration = duration if whole.shapes[number].limit is None else whole.duration
        return Template(
            shape=whole.shape,
            tasks=whole.tasks,
            others=whole.others,
            other_tasks=whole.other_tasks,
            duration=duration,
            queue=queue,
            bank=bank,
        )

    jobs, skipped = [], 0
    for infos, templates in pages:
        documents.update(templates["templates"])
        for info, key in zip(infos, templates["keys"], strict=True):
            if not (key and info.t_sched and info.t_run and info.t_inactive):
                skipped += 1
                continue
            runtime = info.t_inactive - info.t_run - info.suspended_seconds
            asked = template(key, info.duration, info.queue, info.bank, info.alternative or 0)
            job = SimulatedJob(
                str(info.id),
                info.t_sched,
                min(runtime, info.duration or runtime) * pace(asked, info.duration),
                asked,
                info.name,
                info.userid,
                info.urgency or DEFAULT,
            )
            jobs.append((info.t_sched, info.id, job))
    nodes = [
        Node(
            whole_node(*(node[key] for key in ("rank", "host", "ncores", "ngpus", "memory"))),
            "simulated",
            tuple(node["sockets"]),
            group=qualified(node["provider"], "simulated") if node.get("provider") else "",
            gpus=tuple(map(Gpu.from_dict, node["gpus"])),
        )
        for node in resources["nodes"]
    ]
    ordered = [job for *_, job in sorted(jobs)]
    config = msgspec.convert(resources["config"], Config)
    groups = levels_of((node["rank"], node.get("groups", {})) for node in resources["nodes"])
    config = replace(config, resources=replace(config.resources, groups=groups))
    epoch = ordered[0].submit if ordered else 0.0
    return Workload(nodes=nodes, jobs=ordered, epoch=epoch, skipped=skipped, config=config)
