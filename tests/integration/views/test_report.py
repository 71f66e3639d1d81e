"""What a report gathers from a real instance, how it lays out a DAG, and the command."""

import os
import xml.etree.ElementTree as ElementTree
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.model.graph import Box, Graph
from headrace.views.drawing import layout, svg
from headrace.views.gather import report as gather
from headrace.views.gather.values import Node
from headrace.views.page.page import render
from headrace.views.page.saving import save


def test_each_attempt_has_its_own_span(hr):
    job = hr.sh('[ "$HEADRACE_ATTEMPT" = 3 ]', retries=2)
    info = job.wait()
    spans = gather.gather(hr.instance).spans
    assert [span.outcome for span in spans] == ["retried", "retried", "completed"]
    assert [span.end for span in spans[:2]] == [
        event.timestamp for event in job.events() if event.name == "requeue"
    ]
    assert (spans[2].start, spans[2].attempt) == (info.t_run, 3)


def test_a_job_holds_nothing_between_attempts(hr):
    job = hr.instance.job(hr.submit("--retries=1", "--retry-delay=1h", "false"))
    expected = [("retried", job.wait_event("requeue").timestamp)]
    assert [(span.outcome, span.end) for span in gather.gather(hr.instance).spans] == expected
    job.cancel()
    job.wait()
    assert [(span.outcome, span.end) for span in gather.gather(hr.instance).spans] == expected


def test_a_node_is_released_while_its_job_runs_on(hr):
    hr.start("--test-size=3", "--test-cores=2")
    script = f'[ "$FLUX_TASK_RANK" = 1 ] || {hr.gate().wait}'
    job = hr.instance.job(hr.submit("-N2", "-n2", "-c2", "sh", "-c", script))
    released = job.wait_event("release").timestamp
    report = gather.gather(hr.instance)
    assert report.nodes == [Node(f"node{rank}", 2) for rank in range(3)]
    assert [(span.node, span.cores, span.end, span.outcome) for span in report.spans] == [
        (0, 2, report.made_at, "running"),
        (1, 2, released, "running"),
    ]


def test_root_causes_are_capped_and_apart_from_knock_on_failures(hr, monkeypatch):
    monkeypatch.setattr(gather, "_FAILURES_EXPLAINED", 2)
    hr.submit("--dag=d", "--cc=1-3", "false")
    hr.submit("--dag=d", "--job-name=cause", "--makes=s", "sh", "-c", "echo oops >&2; exit 1")
    hr.submit("--dag=d", "--job-name=victim", "--needs=s", "--cc=1-2", "true")
    hr.instance.drain()
    report = gather.gather(hr.instance)
    assert [(f.name, f.took_down) for f in report.failures] == [("cause", 2), ("false", 0)]
    assert "oops" in report.failures[0].why
    html = render(report)
    assert "And 2 more" in html and "<code>victim</code> (2)" in html


def test_choosing_a_dag_or_a_time(hr):
    hr.sh("true", name="old", dag="d")
    hr.instance.dag("d").wait()
    hr.sh("true", name="new", dag="d").wait()
    since = hr.sh("true", name="loose").wait().t_submit
    by_dag, by_time = gather.gather(hr.instance, dag="d"), gather.gather(hr.instance, since=since)
    assert ([job.name for job in by_dag.jobs], len(by_dag.diagrams)) == (["new"], 1)
    assert ([job.name for job in by_time.jobs], len(by_time.diagrams)) == (["loose"], 0)


def test_a_stopped_instance_still_has_a_timeline(hr):
    hr("run", "true")
    hr("shutdown")
    assert 'id="lanes"' in hr("report", "--since=-1h", "-o", "-").stdout


def test_refusals_leave_the_old_page_and_nothing_else(hr):
    (hr.cwd / "page.html").write_text("old")
    assert "No such file" in hr.refusal("report", "-o", "missing/page.html")
    assert "directory" in hr.refusal("report", "-o", ".")
    assert "nope" in hr.refusal("report", "--dag=nope", "-o", "page.html")
    assert "not a time" in hr.refusal("report", "--since=zzz", "-o", "page.html")
    assert {path.name: path.read_text() for path in hr.cwd.iterdir()} == {"page.html": "old"}


def test_a_link_and_its_target_s_mode_are_kept(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    save(str(link), lambda: "new")
    assert link.is_symlink() and target.read_text() == "new"
    assert os.stat(target).st_mode & 0o777 == 0o600


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7))))
def test_any_graph_is_arranged_with_routes_between_neighbouring_columns(edges):
    columns, routes = layout.arrange(8, edges)
    depth = {vertex: number for number, column in enumerate(columns) for vertex in column}
    assert all(columns) and routes.keys() == {edge for edge in edges if edge[0] != edge[1]}
    for edge, route in routes.items():
        assert {route[0], route[-1]} == set(edge)
        assert all(depth[right] == depth[left] + 1 for left, right in pairwise(route))


@pytest.mark.parametrize("count", [0, 1, 500])
def test_a_diagram_is_well_formed_and_bounded(count):
    boxes = [Box("<&\0", "jobs", Counter(completed=2))] * count
    drawn = svg.draw(Graph(boxes, [(n, (n + 1) % count, '"') for n in range(count)]))
    assert len(ElementTree.fromstring(f"<a>{drawn}</a>").findall(".//g")) == min(count, 120)
    assert ("Only the first part" in drawn) == (count == 500)
