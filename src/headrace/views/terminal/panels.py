"""The text of each panel. It is built from `Text`, never markup, and users' words pass `safe`."""

import math
import time
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from headrace.client.dags import DagStatus
from headrace.formats.text import plural, printable
from headrace.model.job.eventlog import Event
from headrace.views.events import details_of
from headrace.views.gather.detail import Line
from headrace.views.gather.overview import Snapshot
from headrace.views.ids import with_ids_shown

PANEL_LINES = 8

FAINT = "#8a93a5"
TRACK = "#3a4252"
COLOURS = {
    "pending": "#b4bdcc",
    "running": "#6aa6f2",
    "completed": "#62b69b",
    "failed": "#ff6369",
    "timeout": "#b98be6",
    "canceled": "#98a1b0",
    "knock_on": "#f0946a",
    "skipped": FAINT,
}

_LEVELS = "▁▂▃▄▅▆▇█"


def safe(text: str, style: str = "", width: int | None = None) -> Text:
    """With `width`, cut or padded to that many cells."""
    shown = Text(printable(text[:4000]), style)
    if width is not None:
        shown.truncate(width, overflow="ellipsis", pad=True)
    return shown


def clock(seconds: float) -> str:
    seconds = max(0, seconds)
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"


def bar(parts: Sequence[tuple[int, str]], total: int, width: int) -> Text:
    """Every part that is not empty gets a cell, and so does what is left of the total."""
    parts = [part for part in (*parts, (total - sum(n for n, _ in parts), TRACK)) if part[0] > 0]
    cells = [max(1, round(width * count / max(total, 1))) for count, _ in parts]
    if not cells:
        return Text("─" * width, TRACK)
    cells[cells.index(max(cells))] += width - sum(cells)
    text = Text()
    for count, (_, colour) in zip(cells, parts, strict=True):
        text.append(("─" if colour == TRACK else "━") * count, colour)  # readable without colour
    return text


def headline(snapshot: Snapshot) -> Text:
    text = Text.assemble(("headrace", "bold"))
    if snapshot.uptime["phase"] != "running":
        text.append("  shut down", COLOURS["knock_on"])
    for key in ("running", "pending", "completed", "failed", "timeout", "canceled"):
        if (count := getattr(snapshot.stats, key)) or key in ("running", "pending"):
            text.append(f"   {count:,}", f"bold {COLOURS[key]}")
            text.append(f" {key}", FAINT)
    return text


def resources_title(snapshot: Snapshot) -> Text:
    stats, up = snapshot.stats, len(snapshot.uptime["agents"])
    parts = [plural(up, "node"), f"{stats.cores_used:,}/{stats.cores:,} cores"]
    if stats.gpus:
        parts.append(f"{stats.gpus_used:,}/{stats.gpus:,} GPUs")
    if offline := snapshot.uptime["size"] - up:
        parts.append(f"{offline} offline")
    return Text(" · ".join(parts))


def resources(agents: list[dict[str, Any]], width: int) -> Text:
    if not agents:
        return Text("No node is up.", FAINT)
    name_width = min(18, max(len(agent["host"]) for agent in agents))
    kinds = ["cores", "gpus"] if any(agent["ngpus"] for agent in agents) else ["cores"]
    if len(agents) > PANEL_LINES:
        return _resource_map(agents, kinds, name_width, width)
    digits = 2 * len(str(max(agent["ncores"] for agent in agents))) + 1
    digits = max(digits, *(len(f"{agent['gpus_used']}/{agent['ngpus']}") for agent in agents))
    cells = max(3, (width - name_width) // len(kinds) - digits - 8)
    lines = []
    for agent in agents:
        line = safe(agent["host"], width=name_width)
        for kind in kinds:
            used, total = agent[f"{kind}_used"], agent[f"n{kind}"]
            colour, noun = ("running", "cores") if kind == "cores" else ("timeout", "GPUs")
            line += Text.assemble(" ", bar([(used, COLOURS[colour])], total, cells))
            line += Text.assemble(f" {f'{used}/{total}':>{digits}} ", (noun, FAINT))
        lines.append(line)
    return Text("\n").join(lines)


def _resource_map(
    agents: list[dict[str, Any]], kinds: list[str], name_width: int, width: int
) -> Text:
    """A cell for each node, or for a few, as high as its share in use."""
    cells = max(1, (width - name_width) // len(kinds) - 1)
    together = math.ceil(len(agents) / (cells * (PANEL_LINES - 1)))
    groups = [agents[first : first + together] for first in range(0, len(agents), together)]
    lines = []
    for first in range(0, len(groups), cells):
        line = safe(groups[first][0]["host"], width=name_width)
        for kind in kinds:
            line.append(" ")
            for group in groups[first : first + cells]:
                used = sum(agent[f"{kind}_used"] for agent in group)
                share = min(1, used / max(1, sum(agent[f"n{kind}"] for agent in group)))
                colour = COLOURS["running" if kind == "cores" else "timeout"] if used else TRACK
                line.append(_LEVELS[int(share * (len(_LEVELS) - 1))], colour)
            line.pad_right(min(cells, len(groups)) - len(groups[first : first + cells]))
        lines.append(line)
    what = "cores, then GPUs" if len(kinds) > 1 else "cores"
    return Text("\n").join([*lines, Text(f"{what}; {plural(together, 'node')} a cell", FAINT)])


def dags(statuses: list[DagStatus], width: int) -> Text:
    """Active DAGs come first in `statuses`."""
    is_cut = len(statuses) > PANEL_LINES
    statuses = statuses[: PANEL_LINES - is_cut]
    if not statuses:
        return Text("No DAGs.", FAINT)
    names = min(18, width // 4, max(safe(status.name).cell_len for status in statuses))
    tallies = [_tally(status) for status in statuses]
    cells = max(6, width - names - max(map(len, tallies)) - 2)
    keys = ("completed", "skipped", "canceled", "knock_on", "failed", "running")
    lines = []
    for status, tally in zip(statuses, tallies, strict=True):
        progress = bar([(getattr(status, key), COLOURS[key]) for key in keys], status.total, cells)
        lines.append(Text(" ").join([safe(status.name, width=names), progress, tally]))
    if is_cut:
        lines.append(Text("and more, which `dag list` shows", FAINT))
    return Text("\n").join(lines)


def _tally(status: DagStatus) -> Text:
    text = Text(f"{status.ended:,}/{status.total:,}")
    if status.failed:
        text.append(f" {status.failed:,} failed", COLOURS["failed"])
    return text


def events(log: list[Event]) -> Text:
    lines = []
    for event in log:
        timestamp, name, _ = event
        colour = COLOURS["failed"] if name in ("exception", "requeue") else "bold"
        moment = Text(time.strftime("%H:%M:%S", time.localtime(timestamp)), FAINT)
        about = safe(with_ids_shown(details_of(event)), FAINT)
        lines.append(Text(" ").join([moment, safe(name, colour), about]))
    return Text("\n").join(lines)


def output(lines: list[Line]) -> Text:
    if not lines:
        return Text("No output has been captured.", FAINT)
    styles = {"stdout": "", "stderr": COLOURS["knock_on"]}
    return Text("\n").join(safe(line.text, styles[line.stream]) for line in lines)
