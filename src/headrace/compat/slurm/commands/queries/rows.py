"""A job, a step, or the waiting part of an array, in Slurm's terms."""

import grp
import os
import pwd
import re
import time
from collections.abc import Iterable
from functools import cached_property

from headrace.client.job import Job
from headrace.client.link.pool import ConnectionPool
from headrace.compat.slurm.commands.queries import text
from headrace.compat.slurm.jobs import values
from headrace.compat.slurm.jobs.facts import SlurmJob
from headrace.errors import FormatError
from headrace.formats import hostlist, idset
from headrace.formats.tree import Tree, get_path
from headrace.model.job.slurm_variables import DEFAULT_PARTITION
from headrace.model.job.states import CLEANUP, PENDING, Result
from headrace.model.job.urgency import HOLD
from headrace.protocol import requests
from headrace.system.users import username

# In the order in which they sort. Those after COMPLETING select nothing here.
STATES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "STOPPED": "ST",
    "SPECIAL_EXIT": "SE",
}
_BY_RESULT = {Result.CANCELED: "CANCELLED"}
_BY_EXCEPTION = {
    "oom": "OUT_OF_MEMORY",
    "node-failure": "NODE_FAIL",
    "preempt": "PREEMPTED",
    "deadline": "DEADLINE",
    "dependency": "CANCELLED",
}
_WHY_ENDED = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory"}
_WHY_WAITING = {
    "priority": "Priority",
    "fair-share": "Priority",
    "user-limit": "QOSResourceLimit",
    "queue-stopped": "PartitionDown",
    "throttle": "JobArrayTaskLimit",
    "retry-delay": "BeginTime",
    "start-at": "BeginTime",
    "node-down": "ReqNodeNotAvail",
    "node-drained": "ReqNodeNotAvail",
}


class Row:
    def __init__(self, pool: ConnectionPool, job: SlurmJob, step: str = "") -> None:
        self.pool = pool
        self.job, self.info, self.number, self.asked = job, job.info, job.number, job.asked
        self.step = step  # such as `.batch`
        self.handle = Job(pool, job.info.id)
        self.elements = [job.number.element]  # several, if it stands for the rest of an array
        self.name = "batch" if step == ".batch" else job.info.name
        self.partition = job.info.queue or DEFAULT_PARTITION
        self.is_pending = job.info.state in PENDING
        self.nodelist = "" if self.is_pending else job.info.nodelist or ""
        self.start = None if self.is_pending else job.info.t_run

    @property
    def id(self) -> str:
        if len(self.elements) > 1:
            return f"{self.number.array}_[{self.indexes}]"
        return self.job.id + self.step

    @property
    def order(self) -> tuple[int, int]:
        return self.number.array or self.number.number, self.elements[0] or 0

    @property
    def indexes(self) -> str:
        """Empty outside an array."""
        listed = idset.encode(sorted(n for n in self.elements if n is not None))
        _, percent, at_once = str(self.asked("array", "")).partition("%")
        return listed + (percent + at_once) * (len(self.elements) > 1)

    @property
    def user(self) -> str:
        return username(self.info.userid)

    @property
    def group(self) -> tuple[str, int]:
        try:
            found = grp.getgrgid(pwd.getpwuid(self.info.userid).pw_gid)
        except KeyError:
            return self.user, self.info.userid
        return found.gr_name, found.gr_gid

    @property
    def comment(self) -> str:
        return str(self.info.memo.get("comment", self.asked("comment", "")))

    @property
    def nice(self) -> int:
        updated = self.info.memo.get("nice")  # anyone's memo may have that key
        return updated if type(updated) is int else values.nice(self.asked("nice", 0))

    @property
    def has_script(self) -> bool:
        return get_path(self.job.template, "attributes.system.files.script") is not None

    @property
    def holds_steps(self) -> bool:
        return "instance" in get_path(self.job.template, "attributes.system.shell.options", {})

    @property
    def hosts(self) -> list[str]:
        return hostlist.parse(self.nodelist) if self.nodelist else []

    @property
    def state(self) -> str:
        info = self.info
        if info.result:
            cause = info.exception.type if info.exception and not info.success else ""
            return _BY_EXCEPTION.get(cause) or _BY_RESULT.get(info.result, info.result.value)
        if self.is_pending:
            return "PENDING"
        if info.state is CLEANUP or (info.exception and not info.exception.severity):
            return "COMPLETING"
        return "SUSPENDED" if info.activity == "suspended" else "RUNNING"

    @cached_property
    def reason(self) -> str:
        if not self.is_pending:
            return _WHY_ENDED.get(self.state, "None")
        if self.info.urgency == HOLD:
            return "JobHeldUser"
        if schemes := {re.split("[-=:]", each)[0] for each in self.info.dependencies}:
            if schemes == {"throttle"}:
                return "JobArrayTaskLimit"
            return "BeginTime" if schemes == {"begin"} else "Dependency"
        return _WHY_WAITING.get(self._why.get("reason", ""), "Resources")

    @property
    def expected_start(self) -> float | None:
        if not self.is_pending:
            return self.start
        return None if (wait := self._why["estimate"]) is None else time.time() + wait

    @property
    def end(self) -> float | None:
        return (self.info.t_cleanup or self.info.t_inactive) if self.info.result else None

    @property
    def expected_end(self) -> float | None:
        return self.end or (self.start and self.info.expiration)

    @property
    def elapsed(self) -> int:
        """Without its suspensions, which count neither against its limit nor as CPU time."""
        until = self.info.suspended_since or self.end or time.time()
        return max(0, int(until - self.start - self.info.suspended_seconds)) if self.start else 0

    @property
    def exit(self) -> tuple[int, int]:
        """The code and the signal. A job that failed before it could run has the code 1."""
        status = 0 if self.is_pending else self.info.waitstatus or 0
        return status >> 8 or int(self.state == "FAILED" and not status), status & 127

    @property
    def cpus(self) -> int:
        return self.info.ncores or self._requested("core")

    @property
    def nodes(self) -> int:
        return self.info.nnodes or 1

    @property
    def tasks(self) -> int:
        return int(self.asked("ntasks", self.info.ntasks))

    @property
    def memory(self) -> int:
        """Bytes, on all its nodes together."""
        by_part = self.asked("mem-per-cpu", 0) * self.cpus
        by_part = by_part or self.asked("mem-per-gpu", 0) * self._requested("gpu")
        return int(self.asked("mem", 0) * self.nodes or by_part)

    @property
    def gres(self) -> str:
        gpus = self._requested("gpu") // self.nodes
        return f"gres:gpu:{gpus}" if gpus else "N/A"

    @property
    def tres(self) -> str:
        memory, gpus = self.memory and text.size(self.memory), self._requested("gpu")
        counts = {"cpu": self.cpus, "mem": memory, "node": self.nodes, "gres/gpu": gpus}
        return ",".join(f"{name}={count}" for name, count in counts.items() if count)

    @property
    def dependency(self) -> str:
        return self.asked("dependency", "") if self.info.dependencies else ""

    @property
    def restarts(self) -> int:
        return max(0, (self.info.attempt or 1) - 1)

    def file(self, stream: str) -> str:
        """The path of `input`, `output` or `error`, with what is known of its pattern filled in."""
        pattern = self.asked(stream) or (self.asked("output", "") if stream == "error" else "")
        number = self.number
        known = {"j": number.number, "J": number.number, "A": number.array or number.number}
        known |= {} if number.element is None else {"a": number.element}
        names = {"x": self.name, "u": self.user, "%": "%"}

        def fill(match: re.Match[str]) -> str:
            if match[2] in known:
                return str(known[match[2]]).zfill(int(match[1] or 0))
            return names.get(match[2], match[0])

        path = re.sub("%([0-9]{0,2})(.)", fill, pattern)
        return path and os.path.join(self.info.cwd or "", path)

    @cached_property
    def _why(self) -> Tree:
        return dict(self.pool.call(requests.Why(id=self.info.id)))

    def _requested(self, kind: str) -> int:
        return _count(get_path(self.job.template, "resources", []), kind)


def fold_arrays(rows: Iterable[Row]) -> list[Row]:
    """The waiting jobs of an array become one row, and those of them that are held another."""
    folded: dict[object, Row] = {}
    for row in rows:
        is_part = row.is_pending and row.number.array is not None
        key = (row.number.array, row.info.urgency == HOLD, row.partition) if is_part else row
        if (first := folded.setdefault(key, row)) is not row:
            first.elements += row.elements
            first.number = min(first.number, row.number)  # the array's own, while that job waits
    return list(folded.values())


def states_named(names: Iterable[str]) -> set[str]:
    spellings = {word: state for state, short in STATES.items() for word in (state, short)}
    found: set[str] = set()
    for name in names:
        if name.upper() not in (*spellings, "ALL"):
            raise FormatError(f"Invalid job state specified: {name}; known: {', '.join(STATES)}")
        found.update(STATES if name.upper() == "ALL" else [spellings[name.upper()]])
    return found


def _count(vertices: list[Tree], kind: str) -> int:
    total = 0
    for vertex in vertices:
        each = 1 if vertex["type"] == kind else _count(vertex.get("with", []), kind)
        count = vertex["count"].get("min", 1) if type(vertex["count"]) is dict else vertex["count"]
        total += each * (int(re.split("[^0-9]", count)[0] or 1) if type(count) is str else count)
    return total
