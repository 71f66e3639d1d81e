"""The events with which a repair holds a job or ends it, and what stands in for lost parts."""

from headrace.core.execution.retries import LOST_STATUS
from headrace.core.job import Job
from headrace.formats import hostlist, idset
from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo
from headrace.model.job.states import CLEANUP, DEPEND, NEW, PRIORITY
from headrace.model.job.urgency import HOLD
from headrace.model.resources.rset import ResourceSet, whole_node
from headrace.store.checksums import DAMAGE

STAND_IN_COMMAND = ["sh", "-c", "echo 'the jobspec was lost to damage' >&2; exit 1"]


def stand_in_jobspec(name: str, info: JobInfo | None) -> Tree:
    """A jobspec without a command, with the fields that listings and totals need."""
    core = {"type": "core", "count": 1}
    system: Tree = {"duration": info.duration if info else 0, "job": {"name": name}}
    for key in ("cwd", "queue", "project", "bank", "dag"):
        if value := getattr(info, key, None):
            system[key] = value
    return {
        "version": 1,
        "resources": [{"type": "slot", "count": 1, "label": "task", "with": [core]}],
        "tasks": [{"slot": "task", "count": {"per_slot": 1}}],
        "attributes": {"system": system},
    }


class Ending:
    """Applies new events to a job, and collects them for the caller to store."""

    def __init__(self, job: Job, now: float) -> None:
        self.events: list[Event] = []
        self._job = job
        self._now = now

    def submit(self, info: JobInfo, dag: int | None) -> None:
        """Replaces a lost `submit`. Its symbols' generations are unknown, so each becomes 0."""
        context: Tree = {"userid": info.userid, "urgency": info.urgency, "flags": 0, "version": 1}
        generations: dict[str, list[int | None]] = {}  # the consumed one and the produced one
        for use in self._job.template.plan.symbols:
            pair = generations.setdefault(use.key, [None, None])
            if use.type != "out":
                pair[0] = 0
            if use.type != "in":
                pair[1] = 0
        rerun_of = info.rerun_of and int(info.rerun_of)
        bindings = {"dag": dag, "rounds": generations, "rerun_of": rerun_of}
        self._post("submit", context | {k: v for k, v in bindings.items() if v}, info.t_submit)

    def hold(self, note: str) -> None:
        job = self._job
        self._post("memo", {DAMAGE: f"{note}; its urgency was {job.urgency}"})
        self._post("urgency", {"userid": job.userid, "urgency": HOLD})
        if job.state is PRIORITY:
            self._post("priority", {"priority": HOLD})

    def fail(self, note: str) -> None:
        """Uses no retry, since the job may already have done its work."""
        if self._job.state is NEW:
            self._post("validate")
        self._post("exception", {"type": DAMAGE, "severity": 0, "note": note})
        self._close(LOST_STATUS, self._now, self._now)

    def as_listed(self, info: JobInfo, note: str) -> None:
        """Brings the job to the end that its row in the listing shows."""
        job = self._job
        self._post("memo", {DAMAGE: note}, job.t_latest)
        if job.state is NEW:
            self._post("validate", None, info.t_depend)
        if info.t_run and not job.attempt and job.state is not CLEANUP:
            self._run(info)
        if info.exception and info.exception != job.exception:
            context = info.exception._asdict()
            if info.fate == "skipped" or info.root_cause:
                context["cause"] = _cause(info)
            self._post("exception", context, info.t_cleanup)
        self._close(info.waitstatus or 0, info.t_cleanup, info.t_inactive)

    def _run(self, info: JobInfo) -> None:
        job = self._job
        for description in list(job.dependencies):
            self._post("dependency-remove", {"description": description}, info.t_priority)
        if job.state is DEPEND:
            self._post("depend", None, info.t_priority)
        if job.state is PRIORITY:
            self._post("priority", {"priority": info.priority or 0}, info.t_sched)
        places = list(
            zip(idset.parse(info.ranks or ""), hostlist.parse(info.nodelist or ""), strict=True)
        )
        cores = max((info.ncores or 1) // len(places), 1)
        nodes = tuple(whole_node(rank, host, cores) for rank, host in places)
        resources = ResourceSet(nodes, starttime=info.t_run or 0)
        self._post("alloc", {"R": resources.to_dict()}, info.t_run)
        self._post("start", None, info.t_run)

    def _close(self, status: int, finished_at: float | None, ended_at: float | None) -> None:
        if attempt := self._job.attempt:
            if not attempt.outcome.finished:
                self._post("finish", {"status": status}, finished_at)
            if not attempt.outcome.freed:
                self._post("release", {"ranks": "all", "final": True}, ended_at)
                self._post("free", None, ended_at)
        self._post("clean", None, ended_at)

    def _post(self, name: str, context: Tree | None = None, at: float | None = None) -> None:
        event = Event(max(at or self._now, self._job.t_latest), name, context)
        self._job.apply(event)
        self.events.append(event)


def _cause(info: JobInfo) -> Tree:
    result = "COMPLETED" if info.fate == "skipped" else "FAILED"
    cause: Tree = {"name": "unknown", "result": result, "end": result.lower()}
    root = int(info.root_cause or 0)
    return cause | {"id": root, "upstream": root} if root else cause
