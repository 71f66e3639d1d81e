"""A DAG as boxes and arrows, and those as Mermaid or DOT."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from headrace.errors import FormatError
from headrace.formats.jobid import JobID
from headrace.formats.text import printable
from headrace.formats.tree import Tree
from headrace.model.job.info import JobInfo
from headrace.model.jobspec.dependencies import Plan, read_plan

_MOST_DRAWN_SINGLY = 40

_FILLS = {
    "failed": "#f4b6b6",
    "knock_on": "#fbe0c3",
    "canceled": "#dddddd",
    "running": "#b9d8f7",
    "pending": "#ffffff",
    "completed": "#bfe6c3",
    "skipped": "#eeeeee",
}  # the worst first


class Member(NamedTuple):
    job: JobInfo
    dependencies: list[Tree]


class Box(NamedTuple):
    title: str
    kind: str  # jobs, symbol or outside
    counts: Counter[str]  # its jobs, by the keys of _FILLS

    @property
    def lines(self) -> list[str]:
        many = self.counts.total() > 1
        kinds = [kind for kind in _FILLS if self.counts[kind]]
        tally = [f"{self.counts[k]} " * many + k.replace("_", "-") for k in kinds]
        return [printable(self.title), *([", ".join(tally)] if tally else [])]

    @property
    def status(self) -> str:
        """The worst among its jobs, or empty if it has none."""
        return next((kind for kind in _FILLS if self.counts[kind]), "")

    @property
    def fill(self) -> str:
        return _FILLS[self.status or "pending"]


class Graph(NamedTuple):
    boxes: list[Box]
    arrows: list[tuple[int, int, str]]  # from, to and label


def lay_out_graph(members: Iterable[Member]) -> Graph:
    """`members` come in the order of submission, each rerun right after its original."""
    current: dict[int, Member] = {}  # the latest rerun, by the id of the original
    first_of: dict[int, int] = {}
    for member in members:
        job = member.job
        first_of[job.id] = first_of.get(job.rerun_of or 0, job.id)
        current[first_of[job.id]] = member
    builder = _Builder(first_of, grouped=len(current) > _MOST_DRAWN_SINGLY)
    for member in current.values():
        builder.add(member)
    return Graph(builder.boxes, list(builder.arrows))


def draw_graph(graph: Graph, format: str) -> str:
    if format not in ("mermaid", "dot"):
        raise FormatError(f"a graph is drawn in mermaid or dot, not {format!r}")
    return "\n".join(_mermaid(graph) if format == "mermaid" else _dot(graph)) + "\n"


class _Builder:
    def __init__(self, first_of: dict[int, int], grouped: bool) -> None:
        self._first_of = first_of
        self._grouped = grouped
        self.boxes: list[Box] = []
        self.arrows: dict[tuple[int, int, str], None] = {}
        self._index: dict[object, int] = {}
        self._box_of_job: dict[int, int] = {}
        self._box_of_symbol: dict[str, int] = {}
        self._generations: Counter[str] = Counter()
        self._consumed: set[str] = set()
        self._latest: tuple[list[Tree], Plan] = [], Plan()

    def add(self, member: Member) -> None:
        job = member.job
        if member.dependencies != self._latest[0]:
            self._latest = member.dependencies, read_plan(member.dependencies, job.cwd)
        plan = self._latest[1]
        sources = self._sources(plan)
        made = [use.name for use in plan.symbols if use.produces]
        if self._grouped:
            # Jobs share a box if their names, sources and symbols match. A chain stays in one box.
            name = _stem(job.name)
            others = frozenset(s for s, _ in sources if self.boxes[s].title != name)
            namesakes = [s for s, _ in sources if self.boxes[s].title == name]
            key = name, others, frozenset(map(_stem, made))
            box = namesakes[0] if namesakes and not others else self._box(key, name, "jobs")
        else:
            box = self._box(job.id, f"{job.name} {job.id.f58plain}", "jobs")
        self._box_of_job[self._first_of[job.id]] = box
        self.boxes[box].counts[job.fate or ("running" if job.running else "pending")] += 1
        self.arrows.update(((source, box, label), None) for source, label in sources)
        for name in made:
            self.arrows[box, self._symbol_box(name), ""] = None

    def _sources(self, plan: Plan) -> list[tuple[int, str]]:
        sources = []
        for label, _, target, _ in (*plan.on_jobs, *plan.on_events):
            source = self._box_of_job.get(self._first_of.get(target, 0))
            if source is None:
                title = "other jobs" if self._grouped else JobID(target).f58plain
                source = self._box(title, title, "outside")
            sources.append((source, "" if label in ("after-success", "fluid") else label))
        for use in plan.symbols:
            if use.type != "out" and use.name in self._box_of_symbol:
                self._consumed.add(use.name)
                sources.append((self._box_of_symbol[use.name], use.description.partition("?")[2]))
        for dag in plan.on_dags:
            sources.append((self._box(("dag", dag.name), f"DAG {dag.name}", "outside"), ""))
        return sources

    def _symbol_box(self, name: str) -> int:
        """Drawn singly, a symbol has a box for each generation, so that a chain looks like one."""
        if name in self._consumed and not self._grouped:
            self._consumed.remove(name)
            self._generations[name] += 1
        title = _stem(name) if self._grouped else name
        self._box_of_symbol[name] = self._box((title, self._generations[name]), title, "symbol")
        return self._box_of_symbol[name]

    def _box(self, key: object, title: str, kind: str) -> int:
        if (kind, key) not in self._index:
            self._index[kind, key] = len(self.boxes)
            self.boxes.append(Box(title, kind, Counter()))
        return self._index[kind, key]


def _stem(name: str) -> str:
    return re.sub(r"[0-9]+", "#", name)


def _mermaid(graph: Graph) -> Iterable[str]:
    def quoted(lines: list[str]) -> str:
        safe = (re.sub(r"[^\w .,:=/-]", lambda m: f"#{ord(m[0])};", line) for line in lines)
        return '"' + "<br>".join(safe) + '"'

    yield "flowchart TD"
    for index, box in enumerate(graph.boxes):
        text = quoted(box.lines)
        yield f"    n{index}" + (f"([{text}])" if box.kind == "symbol" else f"[{text}]")
        yield f"    style n{index} fill:{box.fill},color:#000000"
    for source, target, label in graph.arrows:
        yield f"    n{source} -->{f'|{quoted([label])}|' if label else ''} n{target}"


def _dot(graph: Graph) -> Iterable[str]:
    def quoted(lines: list[str]) -> str:
        return json.dumps("\n".join(lines), ensure_ascii=False)

    yield "digraph {"
    for index, box in enumerate(graph.boxes):
        shape = "ellipse" if box.kind == "symbol" else "box"
        look = f'shape={shape}, style=filled, fillcolor="{box.fill}"'
        yield f"    n{index} [label={quoted(box.lines)}, {look}];"
    for source, target, label in graph.arrows:
        yield f"    n{source} -> n{target}{f' [label={quoted([label])}]' if label else ''};"
    yield "}"
