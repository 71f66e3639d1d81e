"""The views. Each reads a bounded part of the instance, and names the template that draws it."""

import math
import os
import time
from functools import partial
from itertools import chain, islice
from typing import Any

from markupsafe import Markup
from starlette.responses import Response, StreamingResponse

from headrace.client.cluster import NodeInfo
from headrace.client.dags import DagStatus, graph_of
from headrace.client.instance import pool_of
from headrace.client.logs.lines import Problem, read_lines
from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.sizes import encode_size
from headrace.model.job.info import JobInfo
from headrace.views.drawing import svg
from headrace.views.gather.dossier import Dossier, read_dossier
from headrace.views.gather.report import gather_timeline
from headrace.views.gather.table import TablePage, read_page
from headrace.views.gather.values import Report
from headrace.views.page import sections, timeline_data
from headrace.views.page.page import timeline_section
from headrace.views.web.actions import ACTIONS
from headrace.views.web.plots import Plot, plot
from headrace.views.web.selection import DETAILS, Selection
from headrace.views.web.visit import Page, Visit

_TABLE_ROWS = 50
_PANEL_ROWS = 8
_NODES_A_PAGE = 200
_DAGS_LISTED = 200
_CAUSES_LISTED = 20
_FAILURES_GROUPED = 20_000
_TIMELINE_JOBS = 20_000
_GRAPH_JOBS = 100_000
_METRICS_PLOTTED = 24


def overview(visit: Visit) -> Page:
    instance = visit.instance
    latest = partial(instance.jobs, user=_default_user(visit), limit=_PANEL_ROWS, details=True)
    every_node = sorted(instance.nodes(), key=_is_well)
    every_dag = sorted(instance.dags(_DAGS_LISTED), key=lambda d: not (d.pending or d.running))
    values = {
        "stats": instance.stats(),
        "nodes": every_node[:_PANEL_ROWS],
        "node_count": len(every_node),
        "unwell": sum(not _is_well(node) for node in every_node),
        "queues": instance.queues(),
        "providers": instance.providers(),
        "dags": every_dag[:_PANEL_ROWS],
        "running": latest(states=["running"]),
        "failed": latest(states=["failed", "timeout"]),
        "is_owner": visit.is_owner,
    }
    return Page("overview.html", values)


def nodes(visit: Visit) -> Page:
    every_node = visit.instance.nodes()
    last, text = max(1, math.ceil(len(every_node) / _NODES_A_PAGE)), visit.query.get("page", "1")
    if text not in map(str, range(1, last + 1)):
        raise FormatError(f"the page must be from 1 to {last}, not {text!r}")
    shown = every_node[(int(text) - 1) * _NODES_A_PAGE :][:_NODES_A_PAGE]
    values = {"nodes": shown, "node_count": len(every_node), "page": int(text), "last": last}
    return Page("nodes.html", values)


def jobs(visit: Visit) -> Page:
    instance, selection = visit.instance, Selection.from_query(visit.query)
    order, mistake = selection.order(), None
    try:
        page = read_page(instance, selection.wanted(_default_user(visit)), order, _TABLE_ROWS)
    except FormatError as error:  # shown below the filters, where it can be put right
        page, mistake = TablePage([], False, False, 0, True), str(error)
    values = {
        "detail": selection.detail(),
        "details": DETAILS,
        "mistake": mistake,
        "selection": selection,
        "order": order,
        "page": page,
        "with_users": order.key == "user" or any(j.userid != os.geteuid() for j in page.jobs),
        "with_queues": order.key == "queue" or any(job.queue for job in page.jobs),
        "actions": ACTIONS,
        "visit": visit,
    }
    return Page("jobs.html", values, 400 if mistake else 200)


def job(visit: Visit) -> Page:
    dossier = read_dossier(visit.instance, visit.path["id"])
    offered = [verb for verb, action in ACTIONS.items() if action.suits(dossier.job)]
    values = {
        "plots": _plots(dossier),
        "actions": offered if dossier.is_open else [],
        "dag": _dag_of(visit, dossier.job),
    }
    return Page("job.html", dossier._asdict() | values)


def output(visit: Visit) -> Response:
    """All of it, as plain text."""
    job_id = visit.instance.job(visit.path["id"]).id
    news = read_lines(pool_of(visit.instance), [job_id], tail=None, follow=False)
    first = list(islice(news, 1))
    if first and isinstance(first[0], Problem):  # in time to be the response's status
        raise first[0].error
    pieces = (
        f"headrace: {each.error}\n" if isinstance(each, Problem) else each.data
        for each in chain(first, news)
    )
    return StreamingResponse(pieces, media_type="text/plain")


def dags(visit: Visit) -> Page:
    found = visit.instance.dags(_DAGS_LISTED + 1)
    return Page("dags.html", {"dags": found[:_DAGS_LISTED], "is_cut": len(found) > _DAGS_LISTED})


def dag(visit: Visit) -> Page:
    instance = visit.instance
    chosen = instance.dag(visit.query.get("name", ""))
    status = chosen.status()
    name = f"{status.name}#{status.number}"
    is_grouped = status.failed + status.canceled <= _FAILURES_GROUPED
    causes = instance.failures(dag=name) if is_grouped and not status.success else []
    values = {
        "dag": status,
        "graph": Markup(svg.draw(graph_of(chosen))) if 0 < status.total <= _GRAPH_JOBS else None,
        "name": name,
        "is_grouped": is_grouped,
        "causes": causes[:_CAUSES_LISTED],
        "cause_count": len(causes),
    }
    report = gather_timeline(instance, dag=status, most_ended=_TIMELINE_JOBS)
    return Page("dag.html", values | _timeline(report))


def timeline(visit: Visit) -> Page:
    last = visit.query.get("last", "")
    since = max(0.0, time.time() - duration.parse(last)) if last else None
    report = gather_timeline(visit.instance, since=since, most_ended=_TIMELINE_JOBS)
    values = {"last": last, "summary": Markup("".join(sections.summary(report)))}
    return Page("timeline.html", values | _timeline(report))


def missing(visit: Visit) -> Page:
    return Page("trouble.html", {"message": "there is no such page"}, 404)


def _default_user(visit: Visit) -> int | str:
    return "all" if visit.is_owner else os.geteuid()


def _dag_of(visit: Visit, job: JobInfo) -> DagStatus | None:
    """A row has only the name, which a later DAG, or another user's, may have too."""
    if not job.dag or job.userid != os.geteuid():
        return None
    newest_first = visit.instance.dags(_DAGS_LISTED)
    return next((d for d in newest_first if d.name == job.dag and d.t_open <= job.t_submit), None)


def _is_well(node: NodeInfo) -> bool:
    return node.online and not node.drained


def _timeline(report: Report) -> dict[str, Any]:
    ended = sum(job.status != "running" for job in report.jobs)
    return {
        "timeline": Markup(timeline_section(report)),
        "timeline_data": timeline_data.pack(report) if report.spans else None,
        "timeline_cut": _TIMELINE_JOBS if ended >= _TIMELINE_JOBS else None,
    }


def _plots(dossier: Dossier) -> list[Plot]:
    job, readings = dossier.job, dossier.readings
    if readings:  # a reading stands for the time before it, so even a single one makes a line
        readings = [readings[0]._replace(time=readings[0].time - readings[0].seconds), *readings]
    where = " on the fullest node" if (job.nnodes or 0) > 1 else ""
    memory = [(each.time, float(each.memory)) for each in readings]
    cores = [(each.time, each.cores) for each in readings]
    gpus = [(each.time, each.gpu) for each in readings if each.gpu is not None]
    asked = job.mem if job.ntasks == 1 else None  # with more slots, it is not a node's amount
    uses = [
        ("Memory", memory, lambda size: encode_size(int(size)), asked),
        ("Busy cores", cores, "{:.2f}".format, None if where else job.ncores),
        ("GPU use", gpus, "{:.0%}".format, 1),
    ]
    # The scales reach one whole core or GPU, so that the noise of an idle job stays flat.
    plots = [
        plot(name + where, series, write, covers=(0, 1), limit=limit)
        for name, series, write, limit in uses
        if series
    ]
    curves = [(name, series) for name, series in dossier.metrics.items() if len(series) > 1]
    return plots + [plot(*curve) for curve in curves[:_METRICS_PLOTTED]]
