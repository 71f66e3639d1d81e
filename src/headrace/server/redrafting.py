"""Works out what an ended job asks for when it is rerun with other resources.

An amount is an update, as `update` would make. But `auto` is a part of the jobspec, so with that
the rerun gets a template of its own.
"""

from headrace.core.job import Job
from headrace.core.template import Template, read_template
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.jobspec.check import check_duration
from headrace.model.jobspec.updates import DURATION_PATH, MEM_PATH, SLOT_PATHS, check_amount
from headrace.store.jobspecs import Jobspecs

_AUTO_NAMES = {MEM_PATH: "mem", DURATION_PATH: "duration"}


def check_changes(changes: Tree) -> None:
    """Refuses what no rerun can be given."""
    for path, value in changes.items():
        if path not in (DURATION_PATH, *SLOT_PATHS):
            raise RefusedError("a rerun can change only memory, time, cores and GPUs")
        if value == "auto" and path in _AUTO_NAMES:
            continue
        if path == DURATION_PATH:
            check_duration(value, "the time limit")
        else:
            check_amount(path, value)


class Redrafter:
    """For use within one step, since a purge may remove a template that it has stored."""

    def __init__(self, jobspecs: Jobspecs, changes: Tree, stores: bool = False) -> None:
        self._jobspecs = jobspecs
        self._changes = changes
        self._stores = stores
        self._auto = [path for path, value in changes.items() if value == "auto"]
        self._templates: dict[int, Template] = {}  # by the keys of the originals'

    def draft(self, original: Job) -> Job:
        """A job that has no events, and only the new request. Raises RefusedError."""
        template = self._with_auto(original.template.key) if self._auto else original.template
        draft = Job(original.id, template, original.program)
        updates = (original.updates or {}) | self._changes
        draft.updates = {path: value for path, value in updates.items() if path not in self._auto}
        draft.request_changed()
        return draft

    def _with_auto(self, key: int) -> Template:
        if key not in self._templates:
            document, environment = self._jobspecs.document(key)
            system = document["attributes"].setdefault("system", {})
            system["auto"] = sorted(
                {*system.get("auto", ()), *(_AUTO_NAMES[p] for p in self._auto)}
            )
            template = read_template(document)
            if self._stores:
                template = self._jobspecs.add_template(template, document, environment)
            self._templates[key] = template
        return self._templates[key]
