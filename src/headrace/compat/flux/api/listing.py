"""`flux.job.job_list` and `flux.job.JobList`."""

from collections.abc import Iterable
from typing import Any

from headrace.client.instance import pool_of
from headrace.client.listing import jobs_by_id
from headrace.compat.flux.api.constants import ANY_USER
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.refusals import Partial, as_os_errors, not_offered, refuse_keywords
from headrace.compat.flux.api.reply import Reply
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo
from headrace.model.job.states import RESULT_BITS, STATE_BITS
from headrace.views.fields import FIELDS, job_as_json

_ALL_STATES = ("active", "inactive")


class ListedJob:
    """Has the fields of `jobs --format`. One that is not known yet is empty."""

    def __init__(self, info: JobInfo) -> None:
        self.id = info.id
        self._info = info

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(not_offered(f"JobInfo.{name}"))
        value = FIELDS[name].value(self._info)
        return "" if value is None else value


class JobList(Partial):
    def __init__(
        self,
        flux_handle: Flux,
        attrs: Iterable[str] = ("all",),
        filters: Iterable[str] = (),
        ids: Iterable[int | str] = (),
        user: int | str | None = None,
        max_entries: int = 1000,
        **others: object,
    ) -> None:
        """Every job has all its fields, whatever `attrs` asks for."""
        refuse_keywords("JobList", others)
        self._instance = flux_handle.instance
        self._states = [name for names in filters for name in names.split(",")] or _ALL_STATES
        self._ids = list(map(JobID, ids))
        self._user, self._limit = user, max_entries
        self.errors: list[str] = []

    def jobs(self) -> list[ListedJob]:
        with as_os_errors():
            if not self._ids:
                infos = self._instance.jobs(limit=self._limit, states=self._states, user=self._user)
                return list(map(ListedJob, infos))
            found = list(jobs_by_id(pool_of(self._instance), self._ids))
        pairs = zip(self._ids, found, strict=True)
        self.errors = [f"JobID {job_id} unknown" for job_id, info in pairs if info is None]
        return [ListedJob(info) for info in found if info]


def job_list(
    flux_handle: Flux,
    max_entries: int = 1000,
    attrs: Iterable[str] = ("all",),
    userid: int | None = None,
    states: int = 0,
    results: int = 0,
    **others: object,
) -> Reply[dict[str, Any]]:
    """`states` and `results` are masks, and a job is listed if it is in either."""
    refuse_keywords("job_list", others)
    names: list[str] = [state for state, bit in STATE_BITS.items() if states & bit & ~1]  # not NEW
    names += [result for result, bit in RESULT_BITS.items() if results & bit]
    wanted, user = {"id", *attrs}, "all" if userid == ANY_USER else userid

    def request() -> dict[str, Any]:
        if (states or results) and not names:
            return {"jobs": []}
        infos = flux_handle.instance.jobs(limit=max_entries, states=names or _ALL_STATES, user=user)
        return {"jobs": [_as_object(info, wanted) for info in infos]}

    return Reply(request)


def _as_object(info: JobInfo, wanted: set[str]) -> dict[str, Any]:
    values = job_as_json(info) | {"id": int(info.id), "state": STATE_BITS[info.state]}
    if info.result:
        values["result"] = RESULT_BITS[info.result]
    return {key: value for key, value in values.items() if key in wanted or "all" in wanted}
