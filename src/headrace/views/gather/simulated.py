"""Turns a finished simulation into the plain values of a report."""

import time

from headrace.model.resources.gpus import Gpu
from headrace.sim.simulation import Run
from headrace.sim.workload import Workload
from headrace.views.gather.timeline import gpu_use, holdings_from, lay_out
from headrace.views.gather.values import JobRecord, Report


def report_of(title: str, workload: Workload, runs: list[Run]) -> Report:
    jobs = [
        (
            JobRecord(run.job.label, run.job.name, "completed", run.job.submit),
            list(holdings_from(run.events)),
        )
        for run in runs
    ]
    sizes = {(n.whole.rank, n.whole.host): len(n.whole.cores) for n in workload.nodes}
    end = max((run.end for run in runs), default=time.time())
    nodes, spans = lay_out(sizes, jobs, end)
    records = [record for record, _ in jobs]
    kinds = {n.whole[:2]: n.gpus or [Gpu()] * len(n.whole.gpus) for n in workload.nodes}
    gpus = gpu_use(kinds, (holding for _, holdings in jobs for holding in holdings), (0, end))
    return Report(title=title, made_at=end, nodes=nodes, gpus=gpus, jobs=records, spans=spans)
