"""Runs dependency schemes that use the public interface, and contains their faults."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.workflow.schemes import BeginTime, DependencyScheme
from headrace.core.workflow.waits import Obstacle, Wait
from headrace.errors import FormatError, RefusedError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.jobspec.dependencies import STRUCTURAL_SCHEMES, as_uri, check_dependency_keys

SchemeLoaders = Mapping[str, Callable[[], DependencyScheme]]


class _Pending:
    def __init__(self, ledger: Ledger, wake: Callable[[], None], wait: Wait) -> None:
        self._ledger = ledger
        self._wake = wake
        self._wait = wait
        self.scheme: str = wait.detail["scheme"]
        self.job_id = JobID(wait.job.id)
        self.userid = wait.job.userid
        self.value: str = wait.detail["value"]
        self.options = _options(wait.detail)
        self.settled = False

    def satisfy(self) -> None:
        self._settle(self._wait.satisfy)

    def fail(self, reason: str) -> None:
        self._settle(lambda: self._wait.fail(str(reason)))

    def call_at(self, timestamp: float, callback: Callable[[], object]) -> None:
        self._ledger.timers.at(float(timestamp), lambda: self.guarded(callback))

    def call_later(self, seconds: float, callback: Callable[[], object]) -> None:
        self.call_at(self._ledger.now + max(seconds, 0.001), callback)

    def guarded(self, action: Callable[[], object]) -> None:
        try:
            if not self.settled:
                action()
        except (Exception, SystemExit) as error:
            self.fail(f"the scheme {self.scheme} raised {error!r}")

    def _settle(self, verdict: Callable[[], None]) -> None:
        if not self.settled:
            self.settled = True
            verdict()
            self._wake()


class Plugins:
    def __init__(self, ledger: Ledger, loaders: SchemeLoaders, wake: Callable[[], None]) -> None:
        """`wake` wakes the driver, since a verdict may come from another thread."""
        self._ledger = ledger
        self._loaders = ChainMap({"begin-time": BeginTime}, cast(dict[str, Any], loaders))
        self._wake = wake
        self._schemes: dict[str, DependencyScheme] = {}
        self._pending: dict[int, dict[str, _Pending]] = {}

    def check(self, dependency: Tree) -> None:
        scheme = self._scheme(dependency["scheme"])
        try:
            check_dependency_keys(dependency, scheme.keys)
            scheme.validate(dependency["value"], _options(dependency))
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, ValueError) else f"its scheme raised {error!r}"
            raise FormatError(f"the dependency {as_uri(dependency):.200}: {cause}") from None

    def waits(self, job: Job) -> Iterator[tuple[str, Tree]]:
        for dependency in job.template.plan.others:
            if dependency["scheme"] == "begin-time":
                yield f"begin-time={float(dependency['value']):.3f}", dependency
            else:
                yield as_uri(dependency).replace(":", "=", 1), dependency

    def watch(self, wait: Wait) -> None:
        pending = _Pending(self._ledger, self._wake, wait)
        self._pending.setdefault(wait.job.id, {})[wait.description] = pending
        try:
            scheme = self._scheme(pending.scheme)
        except RefusedError as error:  # uninstalled since the submit
            pending.fail(str(error))
        else:
            pending.guarded(lambda: scheme.watch(pending))

    def obstacle(self, wait: Wait) -> Obstacle:
        pending, phrase = self._pending[wait.job.id][wait.description], None
        with contextlib.suppress(Exception, SystemExit):
            phrase = self._scheme(pending.scheme).explain(pending)
        until = float(pending.value) if pending.scheme == "begin-time" else None
        return Obstacle(str(phrase or as_uri(wait.detail)), until=until)

    def ended(self, job: Job) -> None:
        for pending in self._pending.pop(job.id, {}).values():
            if not pending.settled:
                pending.settled = True
                with contextlib.suppress(Exception, SystemExit):
                    self._scheme(pending.scheme).abandon(pending)

    def _scheme(self, name: str) -> DependencyScheme:
        if name not in self._loaders:
            known = ", ".join(sorted({*STRUCTURAL_SCHEMES, *self._loaders}))
            raise RefusedError(f"the dependency scheme {name!r} is unknown; known: {known}")
        if name not in self._schemes:
            try:
                self._schemes[name] = self._loaders[name]()
            except (Exception, SystemExit) as error:
                raise RefusedError(f"the scheme {name!r} cannot be loaded: {error!r}") from None
        return self._schemes[name]


def _options(dependency: Tree) -> dict[str, Any]:
    return {key: value for key, value in dependency.items() if key not in ("scheme", "value")}
