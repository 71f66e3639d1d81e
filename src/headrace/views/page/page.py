"""A report as one HTML page, which loads nothing and may run only its own script."""

import base64
import hashlib
import time
from importlib.resources import files

from headrace.views.gather.values import Report
from headrace.views.markup import escaped
from headrace.views.page import sections, timeline_data

_SCRIPTS = ("data.js", "scales.js", "paint.js", "details.js", "timeline.js")

_NOTHING_RAN = (
    '<section><header><h2>Timeline</h2><span class="note">No job has run.</span></header></section>'
)


def render(report: Report) -> str:
    style = asset("page.css")
    script = timeline_script()
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    title = escaped(report.title, 200)
    since = "" if report.since is None else f"since {_moment(report.since)}, "
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>{title} · Headrace</title>',
        f"<style>{style}</style></head><body><main><header><h1>{title}</h1>",
        f'<span class="note">Headrace report, {since}as of {_moment(report.made_at)}</span>',
        "</header>",
        *sections.summary(report),
        timeline_section(report),
        *sections.diagrams(report),
        *sections.failures(report),
        *sections.gpus(report),
        "</main>",
    ]
    if report.spans:
        parts.append(f'<script id="data" type="text/plain">{timeline_data.pack(report)}</script>')
        parts.append(f'<script type="module">{script}</script>')
    return "".join([*parts, "</body></html>\n"])


def timeline_section(report: Report) -> str:
    return asset("timeline.html") if report.spans else _NOTHING_RAN


def timeline_script() -> str:
    return "\n".join(map(asset, _SCRIPTS))


def asset(name: str) -> str:
    return files("headrace.views.page").joinpath("assets", name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(timestamp))
