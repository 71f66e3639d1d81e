"""Warns at submit of paths that would lose a job's output, or fail the job once it starts."""

import os
from collections.abc import Callable

from headrace.formats import mustache
from headrace.formats.tree import Tree, get_path
from headrace.model.jobspec.parts import JobspecParts
from headrace.model.jobspec.streams import descriptor_named

_STREAMS = {"--output": "output.stdout.path", "--error": "output.stderr.path"}
_OF_A_CALL = {"output=": "output.stderr.path"}  # an Executor's standard output carries the result
_OF_ONE_JOB = ("id", "jobid", "tmpdir")  # the tags that differ between any two jobs


class PathCheck:
    """Sees the jobs of one submission in turn, and gives each kind of warning once."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned: set[str] = set()
        self._template: Tree | None = None
        self._overwrites: dict[str, str] = {}  # the template's paths, each with its flag
        self._written: set[str] = set()
        self._looked_for: set[str] = set()

    def see(self, parts: JobspecParts) -> None:
        if parts.template is not self._template:
            self._template = parts.template
            self._read(parts.template["attributes"].get("system", {}))
        if self._overwrites and "shared" not in self._warned:
            self._check_sharing(parts)

    def _read(self, system: Tree) -> None:
        cwd, options = system.get("cwd") or "", get_path(system, "shell.options", {})
        self._overwrites = {}
        source = get_path(options, "input.stdin.path")
        source = source if isinstance(source, str) and self._is_file("--input", source) else ""
        if not system.get("dependencies"):  # or another job may make them
            self._check_present("--cwd", "folder", cwd)
            self._check_present("--input", "file", source and os.path.join(cwd, source))
        for flag, key in (_OF_A_CALL if "interpreter" in options else _STREAMS).items():
            given = get_path(options, key)
            if not (isinstance(given, str) and self._is_file(flag, given)):
                continue
            path = os.path.normpath(given if "{{tmpdir}}" in given else os.path.join(cwd, given))
            if not get_path(options, "output.make-folders"):
                self._check_folder(flag, path)
            subjects = [tag.partition(".")[0] for tag in mustache.TAG.findall(path)]
            appends = get_path(options, "output.mode") == "append"
            if not appends and not any(subject in _OF_ONE_JOB for subject in subjects):
                self._overwrites.setdefault(path, flag)

    def _is_file(self, flag: str, path: str) -> bool:
        if (number := descriptor_named(path)) is not None and number > 2:
            self._once("descriptor", f"{flag}: jobs cannot open {path}; name a file or a FIFO")
        return number is None

    def _check_present(self, flag: str, noun: str, path: str) -> None:
        if path and path not in self._looked_for and noun not in self._warned:
            self._looked_for.add(path)
            is_there = os.path.isdir if noun == "folder" else os.path.exists
            if not (mustache.TAG.search(path) or is_there(path)):
                self._once(noun, f"{flag}: there is no {noun} {path}; make it, or jobs will fail")

    def _check_folder(self, flag: str, path: str) -> None:
        """What follows a tag is known only at launch."""
        tag = mustache.TAG.search(path)
        folder = os.path.dirname(path[: tag.start()] if tag else path)
        self._check_present(flag, "folder", folder)

    def _check_sharing(self, parts: JobspecParts) -> None:
        name = get_path(parts.template, "attributes.system.job.name")
        for template, flag in self._overwrites.items():
            path = template.replace("{{name}}", str(name or os.path.basename(parts.command[0])))
            if path not in self._written:
                self._written.add(path)
            elif os.path.isfile(path) or not os.path.exists(path):
                self._once(
                    "shared",
                    f"{flag}: several jobs write {path}, and each empties it as it starts; put "
                    "{{id}} in the name, or give -o output.mode=append",
                )
            else:  # such as /dev/null
                self._overwrites = {p: f for p, f in self._overwrites.items() if p != template}

    def _once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(message)
