"""Builds the `flux` package from the names that we offer. Any other name gets a clear error."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from headrace.compat.flux.api import constants, executor, future, handle, jobs, jobspec, listing
from headrace.compat.flux.api.refusals import not_offered
from headrace.compat.flux.api.resources import resource_list
from headrace.formats.jobid import JobID

_EVENT = {"JobException": future.JobException, "EventLogEvent": future.EventLogEvent}
_LIST = {"job_list": listing.job_list, "JobList": listing.JobList}
_SUBMODULES: dict[str, dict[str, object]] = {
    "flux.constants": dict(constants.BY_NAME),
    "flux.job": {
        "JobID": JobID,
        "JobspecV1": jobspec.JobspecV1,
        "FluxExecutor": executor.FluxExecutor,
        "FluxExecutorFuture": future.FluxExecutorFuture,
        "submit": jobs.submit,
        "cancel": jobs.cancel,
        "cancel_async": jobs.cancel_async,
        **_EVENT,
        **_LIST,
    },
    "flux.job.event": dict(_EVENT),
    "flux.job.list": dict(_LIST),
    "flux.resource": {"resource_list": resource_list},
    "flux.resource.list": {"resource_list": resource_list},
}


def install(package: ModuleType) -> None:
    """Loads all submodules at once, since clients reach them after a bare `import flux`."""
    _fill(package, {"Flux": handle.Flux})
    for name, members in _SUBMODULES.items():
        sys.modules[name] = module = ModuleType(name)
        module.__spec__, module.__path__ = ModuleSpec(name, None, is_package=True), []
        _fill(module, members)
        parent, _, last = name.rpartition(".")
        setattr(sys.modules[parent], last, module)
    sys.meta_path.insert(0, _RefusingFinder())
    if uri := os.environ.get("HEADRACE_URI"):  # clients read FLUX_URI for themselves
        os.environ["FLUX_URI"] = uri


def _fill(module: ModuleType, members: dict[str, object]) -> None:
    def refuse(name: str) -> NoReturn:
        raise AttributeError(not_offered(f"{module.__name__}.{name}"))

    vars(module).update(members, __getattr__=refuse)


class _RefusingFinder:
    """Refuses unknown modules. Since each of ours is a package, `from flux.job import X` too."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name.startswith("flux."):
            raise ImportError(not_offered(name), name=name)
