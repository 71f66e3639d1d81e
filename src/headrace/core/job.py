"""An active job in memory: its fold, and its template, with any updates to its request."""

from dataclasses import replace
from typing import Any

from headrace.core.template import CHOSEN_DURATION, Template
from headrace.formats.tree import Tree
from headrace.model.job.attempt import Attempt
from headrace.model.job.events import Sized
from headrace.model.job.explanation import PIPED_INPUT
from headrace.model.job.fold import JobFold
from headrace.model.jobspec.updates import (
    DURATION_PATH,
    MEM_PATH,
    NAME_PATH,
    QUEUE_PATH,
    limit_path,
)
from headrace.model.resources.layout import Rules
from headrace.model.resources.shape import Shape


class Job(JobFold):
    __slots__ = ("counted_as", "id", "program", "proposal", "template")

    def __init__(self, job_id: int, template: Template, program: str) -> None:
        super().__init__()
        self.id = job_id
        self.template = template
        self.program = program  # names the job if nothing else does
        self.counted_as: tuple[str, str] | None = None  # its queue and status in `counts`
        self.proposal: Sized | None = None  # what it is queued with. That is in no event yet.

    def request_changed(self) -> None:
        self.proposal, self.template = None, self.template.updated(self.changes)

    def propose(self, size: Sized) -> None:
        """It must be in no queue meanwhile."""
        self.proposal, self.template = size, self.template.updated(_values_of(size) | self.changes)

    def template_with(self, updates: Tree) -> Template:
        """What it would ask for after these further updates. Raises RefusedError."""
        return self.template.updated(self.changes | updates)

    @property
    def changes(self) -> Tree:
        """All that its events have changed of its request."""
        updates = self.updates or {}
        return _values_of(self.sized) | updates if self.sized else updates

    @property
    def jobspec_updates(self) -> Tree:
        """The same, for `with_updates`."""
        changes = dict(self.changes)
        if CHOSEN_DURATION in changes:
            changes.setdefault(DURATION_PATH, changes.pop(CHOSEN_DURATION))
        return changes

    @property
    def recorded_duration(self) -> float:
        """Its time limit as its events tell it, and so without a proposal."""
        return 0.0 if self.proposal and DURATION_PATH in self.auto else self.duration

    @property
    def has_piped_input(self) -> bool:
        """Which was not stored, so that another attempt would get none."""
        return bool(self.memo and self.memo.get(PIPED_INPUT))

    @property
    def auto(self) -> tuple[str, ...]:
        """The paths of what is chosen for it. An update puts an end to that."""
        auto, updates = self.template.auto, self.updates
        return tuple(path for path in auto if path not in updates) if auto and updates else auto

    @property
    def name(self) -> str:
        name = self.updated(NAME_PATH, self.template.name) if self.updates else self.template.name
        return name or self.program

    @property
    def duration(self) -> float:
        """Its time limit: that of the request with which it runs, or else of its first."""
        if self.template.others and (limit := self.shape.limit) is not None and self.running:
            return limit
        submitted = self.template.duration
        return float(self.updated(DURATION_PATH, submitted)) if self.updates else submitted

    @property
    def queue(self) -> str | None:
        queue: str | None = self.updated(QUEUE_PATH, self.template.queue)
        return queue

    @property
    def shape(self) -> Shape:
        """The shape with which it runs, or the first of its equivalent shapes if it has not."""
        index = self.attempt.shape if self.attempt else 0
        return self.shapes[index] if index else self.template.shape

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Those of its equivalent requests, each with any update of its own time limit."""
        return self.shapes_in(self.template)

    def shapes_in(self, template: Template) -> tuple[Shape, ...]:
        shapes = template.shapes
        if not (template.others and self.updates):
            return shapes
        limits = (self.updated(limit_path(n), shape.limit) for n, shape in enumerate(shapes))
        return tuple(replace(shape, limit=new) for shape, new in zip(shapes, limits, strict=True))

    @property
    def tasks(self) -> Rules:
        """Those that go with `shape`."""
        index = self.attempt.shape if self.attempt else 0
        return self.template.other_tasks[index - 1] if index else self.template.tasks

    # The attempt of a job that is known to have had one. A property would cost a call each time.
    current: Attempt = vars(JobFold)["attempt"]

    @property
    def next_attempt(self) -> int:
        return self.attempt.number + 1 if self.attempt else 1

    @property
    def dag(self) -> int | None:
        return self.bindings.get("dag") if self.bindings else None

    @property
    def place(self) -> int:
        """Its position in the order of submission. A rerun takes that of its original."""
        return int(self.binding("place", self.id))

    def time_run(self, now: float) -> float:
        """In the attempt that runs, if any, and apart from its suspensions."""
        if not (self.running and self.t_run):
            return 0.0
        return now - self.t_run - self.current.time_suspended(now)

    def binding(self, key: str, default: Any = None) -> Any:
        return self.bindings.get(key, default) if self.bindings else default

    def updated(self, path: str, submitted: Any) -> Any:
        return self.updates.get(path, submitted) if self.updates else submitted


def _values_of(size: Sized) -> Tree:
    values = {MEM_PATH: size.mem, CHOSEN_DURATION: size.duration}
    return {path: value for path, value in values.items() if value is not None}
