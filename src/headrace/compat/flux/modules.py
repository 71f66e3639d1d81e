"""Builds the `flux` package from the names that we offer. Any other name gets a clear error."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from headrace.compat.flux.api import (
    constants,
    events,
    executor,
    future,
    handle,
    jobs,
    jobspec,
    listing,
    resources,
    sets,
)
from headrace.compat.flux.api.refusals import not_offered
from headrace.compat.flux.api.reply import Reply
from headrace.formats.jobid import JobID


def _from(module: ModuleType, names: str) -> dict[str, object]:
    return {name: getattr(module, name) for name in names.split()}


# The modules within `flux.job`, which has all their names too.
_JOB: dict[str, dict[str, object]] = {
    "JobID": {"JobID": JobID, "id_parse": JobID, "id_encode": jobs.id_encode},
    "Jobspec": _from(jobspec, "JobspecV1 validate_jobspec") | {"Jobspec": jobspec.JobspecV1},
    "event": _from(future, "JobException EventLogEvent MAIN_EVENTS")
    | _from(events, "event_watch event_watch_async event_wait JobEventWatchFuture"),
    "executor": _from(executor, "FluxExecutor FluxExecutorFuture"),
    "info": _from(listing, "JobInfo"),
    "kill": _from(jobs, "kill kill_async cancel cancel_async"),
    "kvslookup": _from(events, "job_kvs_lookup"),
    "list": _from(listing, "job_list job_list_inactive job_list_id get_job JobList"),
    "output": _from(jobs, "job_output"),
    "submit": _from(jobs, "submit submit_async") | {"submit_get_id": Reply.get},
    "timeleft": _from(jobs, "timeleft"),
    "wait": _from(jobs, "wait wait_async result result_async") | {"wait_get_status": Reply.get},
}
_SUBMODULES: dict[str, dict[str, object]] = {
    "flux.constants": dict(constants.BY_NAME),
    "flux.hostlist": {"Hostlist": sets.Hostlist, "decode": sets.Hostlist},
    "flux.idset": _from(sets, "IDset IDSET_FLAG_BRACKETS IDSET_FLAG_RANGE IDSET_INVALID_ID")
    | {"decode": sets.IDset},
    "flux.job": {name: member for members in _JOB.values() for name, member in members.items()},
    **{f"flux.job.{name}": members for name, members in _JOB.items()},
    "flux.resource": _from(resources, "resource_list ResourceSet SchedResourceList"),
    "flux.resource.list": _from(resources, "resource_list SchedResourceList"),
}


def install(package: ModuleType) -> None:
    """Loads all submodules at once, since clients reach them after a bare `import flux`."""
    _fill(package, {"Flux": handle.Flux})
    for name, members in _SUBMODULES.items():
        sys.modules[name] = module = ModuleType(name)
        module.__spec__, module.__path__ = ModuleSpec(name, None, is_package=True), []
        _fill(module, members)
        parent, _, last = name.rpartition(".")
        vars(sys.modules[parent]).setdefault(last, module)  # `flux.job.submit` is the function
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
