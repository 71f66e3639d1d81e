"""A job as a listing shows it (RFC 43), and the row in which that is stored and sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from headrace.formats.jobid import JobID
from headrace.model.job.details import JobDetails
from headrace.model.job.outcome import JobException, exit_code_of, returncode_of
from headrace.model.job.states import RUNNING, Result, State, Status


@dataclass(frozen=True, slots=True, kw_only=True)
class JobInfo:
    """A job at one moment. What is not known yet is None."""

    # A row holds these values in this order, and rows are stored: add new ones at the end.
    id: JobID
    userid: int
    urgency: int
    priority: int | None
    state: State
    result: Result | None
    name: str
    cwd: str | None
    queue: str | None
    project: str | None
    bank: str | None
    duration: float
    ntasks: int
    ncores: int | None
    nnodes: int | None
    ranks: str | None
    nodelist: str | None
    expiration: float | None
    t_submit: float
    t_depend: float | None
    t_priority: float | None
    t_sched: float | None
    t_run: float | None
    t_cleanup: float | None
    t_inactive: float | None
    waitstatus: int | None
    exception: JobException | None
    dependencies: tuple[str, ...]
    annotations: dict[str, Any]
    attempt: int | None
    max_rss: int | None
    cpu_time: float | None
    dag: str | None
    fate: str | None  # completed, failed, canceled, knock_on or skipped
    root_cause: JobID | None  # of a job that never ran because of another
    rerun_of: JobID | None
    core_seconds: float  # these three count what has been released so far
    gpu_seconds: float
    node_seconds: float
    # A row ends after the last of these that has a value.
    activity: str | None = None  # growing, shrinking, suspended or completing
    epilog_seconds: float | None = None  # the core-seconds that went to epilogs
    # A row leaves these two out where they follow from the fields above.
    peak_mem: int | None = None  # bytes, of all its processes on a node together
    cpu_efficiency: float | None = None  # its CPU time, as a fraction of its core-seconds
    gpu_utilization: float | None = None  # the fraction of the time that its GPUs were busy
    peak_gpu_mem: int | None = None  # bytes, on any one GPU

    # No part of a row. The properties at the end read it.
    _details: JobDetails | None = field(default=None, compare=False, repr=False)

    @property
    def running(self) -> bool:
        return self.state in RUNNING

    @property
    def status(self) -> Status:
        """The result once there is one, and the state until then."""
        return self.result or self.state

    @property
    def success(self) -> bool | None:
        return None if self.result is None else self.result is Result.COMPLETED

    @property
    def returncode(self) -> int | None:
        """The largest exit code of the tasks; -128 if it was canceled before it ran."""
        return returncode_of(self.result, self.waitstatus)

    @property
    def suspended_since(self) -> float | None:
        """When its processes were stopped, and its time limit with them."""
        since: float | None = self.annotations.get("suspended", {}).get("since")
        return since

    @property
    def suspended_seconds(self) -> float:
        """In its latest attempt, without a suspension that still lasts."""
        return float(self.annotations.get("suspended", {}).get("seconds", 0))

    @property
    def alternative(self) -> int | None:
        """Which of its equivalent requests it last got, from 0. None if it has only one."""
        return self.annotations.get("alternative")

    @property
    def memo(self) -> dict[str, Any]:
        return dict(self.annotations.get("user", {}))

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each that it has reported."""
        return dict(self.annotations.get("metrics", {}))

    @property
    def command(self) -> list[str] | None:
        """None for an `Executor`'s call. This and the properties below need `details=True`."""
        return self._detailed("command").command

    @property
    def cc(self) -> int | None:
        """Its id among the copies that `--cc` made."""
        return self._detailed("cc").cc

    @property
    def output(self) -> str | None:
        """The file that its first task's standard output goes to. None if that is captured."""
        return self._detailed("output").output

    @property
    def mem(self) -> int | None:
        """The bytes that it asks for in each slot, after any update or retry."""
        return self._detailed("mem").mem

    @property
    def ngpus(self) -> float | None:
        """In all, counted as `ncores` is. A share of a GPU is a fraction."""
        return self._detailed("ngpus").ngpus

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._detailed("params").params or {})

    @property
    def rerun_as(self) -> JobID | None:
        """The rerun that has replaced it."""
        rerun = self._detailed("rerun_as").rerun_as
        return None if rerun is None else JobID(rerun)

    def _detailed(self, name: str) -> JobDetails:
        if self._details is None:
            raise AttributeError(f"{name} was not fetched; list or wait with details=True")
        return self._details


ROW_FIELDS = tuple(each.name for each in fields(JobInfo) if each.name != "_details")


_INDEX_OF = {name: index for index, name in enumerate(ROW_FIELDS)}
_TYPES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("id", "root_cause", "rerun_of"), JobID),
    "state": State,
    "result": Result,
    "exception": JobException._make,
    "dependencies": tuple,
}


_SETTERS = [getattr(JobInfo, name).__set__ for name in ROW_FIELDS]
_set_details = vars(JobInfo)["_details"].__set__
_TYPES_BY_INDEX = [(_INDEX_OF[name], kind) for name, kind in _TYPES.items()]
_MAX_RSS, _PEAK_MEM, _CPU_TIME, _CPU_EFFICIENCY, _CORE_SECONDS, _EPILOG_SECONDS = map(
    ROW_FIELDS.index,
    ("max_rss", "peak_mem", "cpu_time", "cpu_efficiency", "core_seconds", "epilog_seconds"),
)


def fraction(used: float, held: float) -> float | None:
    return round(used / held, 4) if held > 0 else None


def whole_row(row: Sequence[Any]) -> list[Any]:
    """With all that a row leaves out."""
    whole: list[Any] = [*row, *[None] * (len(ROW_FIELDS) - len(row))]
    if whole[_PEAK_MEM] is None:
        whole[_PEAK_MEM] = whole[_MAX_RSS] or None
    if whole[_CPU_EFFICIENCY] is None and whole[_CPU_TIME] is not None:
        held = whole[_CORE_SECONDS] - (whole[_EPILOG_SECONDS] or 0)
        whole[_CPU_EFFICIENCY] = fraction(whole[_CPU_TIME], held)
    return whole


def info_from_row(row: Sequence[Any]) -> JobInfo:
    """Fills the slots directly, since the constructor of a frozen class is slow."""
    values, info = whole_row(row), object.__new__(JobInfo)
    for index, kind in _TYPES_BY_INDEX:
        if values[index] is not None:
            values[index] = kind(values[index])
    for setter, value in zip(_SETTERS, values, strict=True):
        setter(info, value)
    _set_details(info, None)
    return info


def attach_details(info: JobInfo, details: JobDetails) -> None:
    """Completes an info that no caller has seen yet."""
    _set_details(info, details)


def has_details(info: JobInfo) -> bool:
    return info._details is not None


def chosen_fields(row: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    row = whole_row(row)
    values = ((name, row[_INDEX_OF[name]]) for name in names)
    return {
        name: _TYPES[name](value) if name in _TYPES else value
        for name, value in values
        if value is not None
    }


def exit_code(info: JobInfo) -> int:
    """The status of a command that waited for this job."""
    return exit_code_of(info.returncode or 0)
