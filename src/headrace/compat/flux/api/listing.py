"""Lists jobs, as dictionaries or as `flux.job.JobInfo`."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Self

from headrace.client.instance import pool_of
from headrace.client.listing import JobFilter, jobs_by_id
from headrace.compat.flux.api.constants import ANY_USER
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.refusals import Partial, as_os_errors, not_offered, refuse_keywords
from headrace.compat.flux.api.reply import Reply
from headrace.formats.jobid import JobID
from headrace.model.job import info
from headrace.model.job.states import RESULT_BITS, STATE_BITS
from headrace.views.fields import FIELDS, JSON_KEYS, job_as_json

_ALL_STATES = ("active", "inactive")


class _Entry(dict[str, Any]):
    """A job in a reply. It keeps the whole job, of which `JobInfo(entry)` is made."""

    def __init__(self, job: info.JobInfo, attrs: Iterable[str]) -> None:
        self.job, wanted = job, {"id", *attrs}
        values = job_as_json(job) | {"id": int(job.id), "state": STATE_BITS[job.state]}
        if job.result:
            values["result"] = RESULT_BITS[job.result]
        self.update((key, value) for key, value in values.items() if wanted & {key, "all"})


class _Described(dict[str, Any]):
    """Flux's manual shows the fields under a key `job`, while programs read them at the top."""

    def __missing__(self, key: str) -> Self:
        if key != "job":
            raise KeyError(key)
        return self


class _Annotations(SimpleNamespace):
    """One that a job does not have is empty, at any depth."""

    def __getattr__(self, name: str) -> "_Annotations":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Annotations()

    def __bool__(self) -> bool:
        return bool(vars(self))

    def __str__(self) -> str:
        return repr(vars(self)) if self else ""


def _annotations(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return _Annotations(**{key: _annotations(inner) for key, inner in value.items()})


class JobInfo:
    """Has the fields of `jobs --format`. One that is not known yet is empty."""

    def __init__(self, info_resp: info.JobInfo | _Entry) -> None:
        job = info_resp.job if isinstance(info_resp, _Entry) else info_resp
        if not isinstance(job, info.JobInfo):
            raise TypeError(not_offered("a JobInfo of anything but an entry of a job list"))
        self._job, self.id = job, job.id
        self.annotations = _annotations(job.annotations)
        self.sched, self.user = self.annotations.sched, self.annotations.user
        parts = ("occurred", "type", "severity", "note")
        self.exception = SimpleNamespace(**{p: getattr(self, f"exception.{p}") for p in parts})

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(not_offered(f"JobInfo.{name}"))
        value = FIELDS[name].value(self._job)
        return "" if value is None else value

    def to_dict(self, filtered: bool = True) -> dict[str, Any]:
        """Unless it is `filtered`, what the job does not have yet is there too, and empty."""
        return ({} if filtered else dict.fromkeys(JSON_KEYS, "")) | job_as_json(self._job)


class JobListRPC(Reply[dict[str, Any]]):
    def get_jobs(self) -> list[_Entry]:
        return list(self.get()["jobs"])

    def get_jobinfos(self) -> list[JobInfo]:
        return list(map(JobInfo, self.get_jobs()))


class JobListIdRPC(Reply[dict[str, _Entry]]):
    def get_job(self) -> _Entry:
        return self.get()["job"]

    def get_jobinfo(self) -> JobInfo:
        return JobInfo(self.get_job())


class JobList(Partial):
    def __init__(
        self,
        flux_handle: Flux,
        attrs: Iterable[str] = ("all",),
        filters: Iterable[str] = (),
        ids: Iterable[int | str] = (),
        user: int | str | None = None,
        max_entries: int = 1000,
        since: float = 0.0,
        name: str | None = None,
        queue: str | None = None,
        **others: object,
    ) -> None:
        """Every job has all its fields, whatever `attrs` asks for."""
        refuse_keywords("JobList", others)
        self._handle = flux_handle
        self._states = [state for states in filters for state in states.split(",")]
        self._ids = list(map(JobID, ids))
        self._wanted, self._limit = _filter(user, since, name, queue), max_entries
        self.errors: list[str] = []

    def add_filter(self, fname: str) -> None:
        self._states.append(fname)

    def set_user(self, user: int | str | None) -> None:
        self._wanted["user"] = user

    def jobs(self) -> list[JobInfo]:
        instance = self._handle.instance
        with as_os_errors():
            if not self._ids:
                self._wanted["states"] = self._states or _ALL_STATES
                return list(map(JobInfo, instance.jobs(limit=self._limit, **self._wanted)))
            found = list(jobs_by_id(pool_of(instance), self._ids))
        pairs = zip(self._ids, found, strict=True)
        self.errors = [f"JobID {job_id} unknown" for job_id, job in pairs if job is None]
        return [JobInfo(job) for job in found if job]

    def fetch_jobs(self) -> JobListRPC:
        return JobListRPC(
            self._handle, lambda: {"jobs": [_Entry(job._job, ["all"]) for job in self.jobs()]}
        )


def job_list(
    flux_handle: Flux,
    max_entries: int = 1000,
    attrs: Iterable[str] = ("all",),
    userid: int | None = None,
    states: int = 0,
    results: int = 0,
    since: float = 0.0,
    name: str | None = None,
    queue: str | None = None,
    **others: object,
) -> JobListRPC:
    """`states` and `results` are masks, and a job is listed if it is in either."""
    refuse_keywords("job_list", others)
    names: list[str] = [state for state, bit in STATE_BITS.items() if states & bit & ~1]  # not NEW
    names += [result for result, bit in RESULT_BITS.items() if results & bit]
    wanted, keys = _filter("all" if userid == ANY_USER else userid, since, name, queue), [*attrs]
    wanted["states"] = names or _ALL_STATES

    def request() -> dict[str, Any]:
        if (states or results) and not names:
            return {"jobs": []}
        jobs = flux_handle.instance.jobs(limit=max_entries, **wanted)
        return {"jobs": [_Entry(job, keys) for job in jobs]}

    return JobListRPC(flux_handle, request)


def job_list_inactive(
    flux_handle: Flux,
    since: float = 0.0,
    max_entries: int = 1000,
    attrs: Iterable[str] = ("all",),
    name: str | None = None,
    queue: str | None = None,
) -> JobListRPC:
    inactive = sum(RESULT_BITS.values())
    return job_list(flux_handle, max_entries, attrs, ANY_USER, 0, inactive, since, name, queue)


def job_list_id(
    flux_handle: Flux, jobid: int | str, attrs: Iterable[str] = ("all",)
) -> JobListIdRPC:
    job = flux_handle.instance.job(jobid)
    return JobListIdRPC(flux_handle, lambda: {"job": _Entry(job.info(), attrs)})


def get_job(flux_handle: Flux, jobid: int | str) -> dict[str, Any] | None:
    try:
        return _Described(job_list_id(flux_handle, jobid).get_jobinfo().to_dict(filtered=False))
    except FileNotFoundError:
        return None


def _filter(user: int | str | None, since: float, name: str | None, queue: str | None) -> JobFilter:
    return JobFilter(user=user, since=since or None, name=name, queues=[queue] if queue else None)
