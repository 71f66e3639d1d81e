"""Reads traces in the Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import io
import math
import re
import zlib
from functools import cache
from typing import NamedTuple

from headrace.core.ledger import Node
from headrace.core.template import Template
from headrace.errors import FormatError
from headrace.formats.count import Count
from headrace.formats.text import decode_text
from headrace.model.resources.amount import CORES
from headrace.model.resources.layout import TaskRule
from headrace.model.resources.rset import whole_node
from headrace.model.resources.shape import Part, Shape, Slot
from headrace.sim.workload import SimulatedJob, Workload

MAX_UNZIPPED_GIB = 1

_FIELDS = 18
_MOST_CORES = 2**21
_LARGE_MACHINE = 4096
_MOST_SECONDS = 1e9
_ANY_EPOCH = 1e9
_PARTIAL_RUNS = (2, 3, 4)  # statuses of extra records, each for one stretch of a preempted job
_ONE_TASK = (TaskRule("task", "node", 1),)


class _Record(NamedTuple):
    number: int
    submit: float
    runtime: float
    width: int
    estimate: float
    status: int
    userid: int


def read_swf(data: bytes, processors: int | None = None, node_cores: int | None = None) -> Workload:
    """The machine is one node, as the format has it, unless `node_cores` divides it up."""
    headers, records = _parse(decode_text(_unzipped(data)))
    total, warnings = len(records), []
    if headers.get("preemption", "").lower().startswith("double"):
        records = [record for record in records if record.status not in _PARTIAL_RUNS]
    if not any(record.estimate > 0 for record in records):
        warnings.append("the trace has no time estimates, so the run times stand in for them")
        records = [record._replace(estimate=record.runtime) for record in records]
    processors = processors or _header_number(headers, "maxprocs", "maxnodes")
    if not processors:
        processors = max(1, *(record.width for record in records))
        warnings.append(
            f"the trace has no MaxProcs, so the machine is its widest job, {processors}"
        )
    if processors > _MOST_CORES:
        raise FormatError(
            f"the machine has {processors:,} processors, and {_MOST_CORES:,} is the most"
        )
    usable = [
        r
        for r in records
        if 0 < r.width <= processors and min(r.runtime, r.estimate) > 0 <= r.submit
    ]
    # Large machines are given out in blocks, so one core a block gives the same schedule, faster.
    large = processors > _LARGE_MACHINE and not node_cores
    block = math.gcd(processors, *(record.width for record in usable)) if large else 1
    epoch = float(_header_number(headers, "unixstarttime") or _ANY_EPOCH)
    template = cache(
        lambda width, limit: Template(shape=_shape(width), tasks=_ONE_TASK, duration=limit)
    )
    jobs = [
        SimulatedJob(
            str(record.number),
            epoch + record.submit,
            min(record.runtime, record.estimate),
            template(record.width // block, record.estimate),
            userid=max(record.userid, 0),
        )
        for record in sorted(usable, key=lambda record: record.submit)
    ]
    nodes = _nodes(processors // block, node_cores or processors // block)
    return Workload(
        nodes=nodes,
        jobs=jobs,
        epoch=epoch,
        skipped=total - len(jobs),
        block=block,
        warnings=warnings,
    )


def _unzipped(data: bytes) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        with gzip.open(io.BytesIO(data)) as file:
            most = MAX_UNZIPPED_GIB << 30
            if file.seek(most + 1) > most:  # seeking measures it without using memory
                raise FormatError(f"it unzips to more than {MAX_UNZIPPED_GIB} GiB")
            file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"the compressed data is damaged: {error}") from None


def _parse(text: str) -> tuple[dict[str, str], list[_Record]]:
    headers: dict[str, str] = {}
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        content, _, comment = line.partition(";")
        if words := content.split():
            try:
                records.append(_record(words))
            except FormatError as error:
                raise FormatError(f"line {number}: {error}") from None
        elif match := re.match(r"\s*(\w+)\s*:\s*(\S.*)", comment):
            headers.setdefault(match[1].lower(), match[2])
    if not records:
        raise FormatError("there is no job in it")
    return headers, records


def _record(words: list[str]) -> _Record:
    if len(words) != _FIELDS:
        raise FormatError(
            f"a job has {_FIELDS} fields, separated by spaces, and this has {len(words)}"
        )
    try:
        values = list(map(float, words))
    except ValueError:
        values = [math.nan]
    if not sum(map(abs, values)) < _MOST_SECONDS:  # a quick test that most lines pass
        values = [_number(word, field) for field, word in enumerate(words, 1)]
    number, submit, _, runtime, allocated, _, _, requested, estimate, _, status, user, *_ = values
    width = requested if requested > 0 else allocated
    return _Record(int(number), submit, runtime, math.ceil(width), estimate, int(status), int(user))


def _number(word: str, field: int) -> float:
    try:
        if abs(value := float(word)) < (_MOST_SECONDS if field in (2, 4, 9) else math.inf):
            return value
    except ValueError:
        raise FormatError(f"field {field} is {word!r:.40}, which is not a number") from None
    raise FormatError(f"field {field} is {word!r:.40}, which is out of range")


def _header_number(headers: dict[str, str], *names: str) -> int:
    found = (re.match(r"[0-9]{1,11}", headers.get(name, "")) for name in names)
    return next((int(match[0]) for match in found if match and int(match[0])), 0)


@cache
def _shape(width: int) -> Shape:
    return Shape((Part(None, (Slot("task", Count(width, width), CORES.one),)),))


def _nodes(cores: int, each: int) -> list[Node]:
    sizes = [min(each, cores - first) for first in range(0, cores, each)]
    return [Node(whole_node(r, f"node{r}", size), "simulated") for r, size in enumerate(sizes)]
