"""The report in a real browser."""

import heapq
import random
import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from headrace.formats.jobid import JobID
from headrace.formats.text import printable
from headrace.model.graph import Box, Graph
from headrace.views.gather.values import Diagram, Failure, JobRecord, Node, Report, Span
from headrace.views.page.page import render

START = 1_800_000_000.0
HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;<!--\x1b[2J\udcff\u202e"


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, and fails the test on any console message, dialog or request."""
    page = browser.new_page(viewport={"width": 1280, "height": 1200})
    page.set_default_timeout(120_000)
    path, trouble = tmp_path / "report.html", []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))

    def open_report(report):
        path.write_text(report if isinstance(report, str) else render(report), "utf-8")
        page.goto(path.as_uri())
        expect(page.get_by_text("It needs JavaScript.")).to_have_count(0)
        return page

    yield open_report
    page.close()
    assert trouble == []


def two_jobs(name="second"):
    """One core, with a job in each half of 100 seconds."""
    graph = Graph([Box(name, "jobs", Counter(failed=1))] * 2, [(0, 0, name), (0, 1, name)])
    return Report(
        title=name,
        made_at=START + 100,
        nodes=[Node(name, 1)],
        jobs=[JobRecord("ƒ2", "first", "completed", START), JobRecord("ƒ3", name, "failed", START)],
        spans=[
            Span(0, 0, 0, 1, START, START + 50, "completed"),
            Span(1, 0, 0, 1, START + 50, START + 100, "failed"),
        ],
        failures=[Failure("ƒ3", name, "failed", name)],
        diagrams=[Diagram(name, name, graph)],
    )


def ensemble(count, nodes, cores):
    """Jobs with distinct names, each started on the first four cores to come free."""
    chance = random.Random(1)
    free = [(START + n, n, core) for n in range(nodes) for core in range(0, cores, 4)]
    jobs, spans = [], []
    for number in range(count):
        start, node, core = heapq.heappop(free)
        end = start + chance.lognormvariate(4, 0.7)
        status = "failed" if chance.random() < (0.3 if node == 7 else 0.003) else "completed"
        job_id = JobID((10**9 + number // 10 << 24) + number % 10).f58
        jobs.append(JobRecord(job_id, f"sample-{number}", status, START - 10 + number / 1e4))
        spans.append(Span(number, node, core, 4, start, end, status))
        heapq.heappush(free, (end + chance.random(), node, core))
    hosts = [Node(f"node{number}", cores) for number in range(nodes)]
    return Report(title="Ensemble", made_at=START, nodes=hosts, jobs=jobs, spans=spans)


def point(page, across, down=0.7):
    box = page.locator("#lanes").bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def colour_at(page, across, down=0.9):
    # Through a copy, since Chromium warns of repeated reads from one canvas.
    script = """(canvas, [x, y]) => {
        const pen = new OffscreenCanvas(1, 1).getContext("2d");
        pen.drawImage(canvas, -Math.round(x * canvas.width), -Math.round(y * canvas.height));
        return [...pen.getImageData(0, 0, 1, 1).data];
    }"""
    return page.locator("#lanes").evaluate(script, [across, down])


def test_an_empty_instance(hr, visit):
    page = visit(hr("report", "-o", "-").stdout)
    expect(page.get_by_text("No job has run.")).to_be_visible()


def test_a_failure_of_a_real_instance_leads_to_its_bar(hr, visit):
    hr.sh("echo broken >&2; exit 3", name=HOSTILE).wait()
    page = visit(hr("report", "-o", "-").stdout)
    expect(page.locator("td.why")).to_contain_text("broken")
    page.locator("button.job").click()
    expect(page.locator("#chosen b")).to_have_text(printable(HOSTILE))


def test_hover_and_click_describe_a_job(visit):
    page = visit(two_jobs())
    page.mouse.move(*point(page, 0.3))
    expect(page.locator("#tip")).to_contain_text(re.compile("first.*completed.*Held50s"))
    page.mouse.click(*point(page, 0.8))
    expect(page.locator("#chosen")).to_contain_text(re.compile("second.*failed.*Waited50s"))


def test_zoom_and_search(visit):
    page = visit(two_jobs())
    showing = page.locator("#showing")
    drag(page, point(page, 0.7), point(page, 0.9))
    expect(showing).to_contain_text("1 job on")
    page.get_by_text("Show all").click()
    expect(showing).to_have_text("2 jobs on 1 node in 1m 40s")
    page.get_by_label("Zoom in").click()
    expect(showing).to_have_text("2 jobs on 1 node in 50s")
    page.get_by_label("Find jobs").fill("FIRST")
    expect(showing).to_contain_text("1 matching job")


def test_hostile_names_are_only_text(visit):
    page = visit(two_jobs(HOSTILE))
    page.mouse.move(*point(page, 0.8))
    for selector in ("h1", "#tip b", "td.name", "td.why"):
        expect(page.locator(selector)).to_have_text(printable(HOSTILE))
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def test_the_canvas_follows_the_colour_scheme(visit):
    page = visit(two_jobs())
    light = colour_at(page, 0.8)
    page.emulate_media(color_scheme="dark")
    page.get_by_label("Zoom in").click()
    expect(page.locator("#showing")).to_contain_text("50s")
    assert colour_at(page, 0.8) != light


@pytest.mark.parametrize(("nodes", "cores"), [(2, 8), (300, 32)])
def test_a_hundred_thousand_jobs(visit, nodes, cores):
    html = render(ensemble(100_000, nodes, cores))
    assert len(html) < 3_000_000
    page = visit(html)
    expect(page.locator("#showing")).to_contain_text(re.compile("100,000 jobs.*averaged"))
    red, green, _, _ = colour_at(page, 0.3, 0.6)
    assert green > red + 20
    drag(page, point(page, 0.3, 0.5), point(page, 0.32, 0.55))
    expect(page.locator("#showing")).not_to_contain_text("averaged")
    page.mouse.move(*point(page, 0.5))
    expect(page.locator("#tip")).to_contain_text("sample-")
