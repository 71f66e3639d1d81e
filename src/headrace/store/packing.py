"""The stored form of a run of events. `unpack` gives back the same timestamps, names and contexts.

A body is an array. A float is the timestamp of the events that follow it. An event of an ordinary
job is its code, or an array of its code and the values that vary; any other is `[name, context]`.
The array is MessagePack if every event has a code, and JSON if not. An `OrdinaryRun` is one such
array in each of the two eventlogs, with a negative code.

Formats 1 and 2 wrote a JSON array of `[timestamp, name, context]`, and those rows stay as they are.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from headrace.formats import fastjson
from headrace.model.job import events, exec_events
from headrace.model.job.eventlog import Event
from headrace.model.job.ordinary_run import OrdinaryRun, annotations_of, exec_events_of
from headrace.model.job.typed_event import TypedEvent
from headrace.model.resources.rset import NodeShare, ResourceSet

Values = tuple[Any, ...] | None  # None if the event has more to say than its short form can

_RUN, _EXEC_OF_RUN = -1, -2
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode


def _pack_resources(resources: ResourceSet, expiration: float) -> Values:
    nodes, nslots, _, _, properties, scheduling, pools, slots = resources
    if len(nodes) != 1 or scheduling is not None or pools or slots or nodes[0].gpu_shares:
        return None
    rank, host, cores, gpus, memory, _ = nodes[0]
    if expiration or gpus or memory or properties:
        return rank, host, cores, nslots, expiration, gpus, memory, properties
    return rank, host, cores, nslots


def _unpack_resources(
    starttime: float,
    rank: int,
    host: str,
    cores: list[int],
    nslots: int | None,
    expiration: float = 0.0,
    gpus: Iterable[int] = (),
    memory: int = 0,
    properties: dict[str, str] | None = None,
) -> ResourceSet:
    nodes = (NodeShare(rank, host, tuple(cores), tuple(gpus), memory),)
    return ResourceSet(nodes, nslots, starttime, expiration, properties)


def _pack_alloc(event: events.Alloc) -> Values:
    resources = event.resources
    if (
        (resources.starttime, event.attempt, event.began, event.shape) != (event.timestamp, 1, 0, 0)
        or (event.minimum, event.plan) != (None, None)
        or (values := _pack_resources(resources, resources.expiration)) is None
        or event.annotations != annotations_of(resources.nodes)
    ):
        return None
    return values


def _unpack_alloc(timestamp: float, *values: Any) -> events.Alloc:
    resources = _unpack_resources(timestamp, *values)
    return events.Alloc(1, annotations_of(resources.nodes), resources)


def _pack_release(event: events.Release) -> Values:
    whole = event.final and event.ranks == "all" and event.shard is None
    return () if whole and event.epilog_seconds is None and not event.resources.nodes else None


def _pack_tasks_done(event: exec_events.TasksDone) -> Values:
    if event.shard or event.attempt != 1 or event.without_mpi or event.interrupted:
        return None
    if event.gpu_time or event.gpu_watched or event.peak_gpu_mem is not None:
        return None
    values = event.rank, event.status, event.max_rss, event.cpu_time
    return (*values, event.peak_mem) if event.peak_mem else values


def _unpack_tasks_done(
    _: float, rank: int, status: int, max_rss: int, cpu_time: float, peak_mem: int = 0
) -> exec_events.TasksDone:
    return exec_events.TasksDone(
        rank, status=status, max_rss=max_rss, cpu_time=cpu_time, peak_mem=peak_mem
    )


# An event's code is its place here, and is stored: add new ones at the end. With each class go the
# way to its values, if it has any, and the way back, if that is not to call the class with them.
_SHORT_FORMS: tuple[
    tuple[type[TypedEvent], Callable[[Any], Values] | None, Callable[..., TypedEvent] | None], ...
] = (
    (events.Submit, lambda e: None if e.bindings else (e.userid, e.urgency, e.flags), None),
    (events.Validate, None, None),
    (events.Depend, None, None),
    (events.Priority, lambda e: (e.priority,), None),
    (events.Alloc, _pack_alloc, _unpack_alloc),
    (events.Start, None, None),
    (events.Finish, lambda e: (e.status,), None),
    (events.Release, _pack_release, lambda _: events.Release(ranks="all", final=True)),
    (events.Free, None, None),
    (events.Clean, None, None),
    (
        events.ExceptionRaised,
        lambda e: (e.type, e.severity, e.note, e.userid) if e.cause is None else None,
        None,
    ),
    (exec_events.Init, None, None),
    (exec_events.Starting, None, None),
    (
        exec_events.TasksStarted,
        lambda e: None if e.shard or e.attempt != 1 or e.port else (e.rank,),
        None,
    ),
    (exec_events.AllStarted, None, None),
    (exec_events.TasksDone, _pack_tasks_done, _unpack_tasks_done),
    (exec_events.Complete, lambda e: (e.status,), None),
    (exec_events.Done, None, None),
)
_WRITERS: dict[type, Any] = {
    kind: ((code,), values_of) if values_of else code
    for code, (kind, values_of, _) in enumerate(_SHORT_FORMS)
}


def pack(run: Iterable[TypedEvent | Event]) -> bytes:
    items: list[Any] = []
    timestamp, all_short = None, True
    for event in run:
        if event.timestamp != timestamp:
            items.append(float(timestamp := event.timestamp))
        form = _WRITERS.get(type(event))
        if type(form) is int:
            items.append(form)
        elif form and (values := form[1](event)) is not None:
            items.append(form[0] + values)
        else:
            items.append((event.name, event.context))
            all_short = False
    try:
        return _encode(items) if all_short else fastjson.dumps(items)
    except (UnicodeEncodeError, OverflowError):  # text that is not UTF-8, or a huge number
        return fastjson.dumps(items)


def pack_ordinary_run(run: OrdinaryRun) -> tuple[bytes, bytes]:
    """The bodies for the main eventlog and the exec one."""
    if values := _pack_resources(run.like, run.expiration):
        ended, began = run.timestamp, run.began
        usage: tuple[float, ...] = _EXEC_OF_RUN, began, values[0], run.max_rss, run.cpu_time
        if run.peak_mem:
            usage += (run.peak_mem,)
        try:
            return _encode((ended, (_RUN, began, *values))), _encode((ended, usage))
        except (UnicodeEncodeError, OverflowError):
            pass
    return pack(run.main_events), pack(run.exec_events)


def _unpack_run(ended: float, began: float, *values: Any) -> list[events.MainEvent]:
    resources = _unpack_resources(began, *values)
    run = OrdinaryRun(resources, began, resources.expiration, 0, 0.0)
    run.timestamp = ended
    return run.main_events


def unpack(body: bytes) -> list[TypedEvent | Event]:
    """An event that had a code comes back typed, and any other as an entry."""
    items = fastjson.loads(body) if body.startswith(b"[") else _decode(body)
    if type(items[0]) is list:
        return [Event(*fields) for fields in items]
    run: list[TypedEvent | Event] = []
    timestamp = 0.0
    for item in items:
        if type(item) is float:
            timestamp = item
            continue
        code, *values = (item,) if type(item) is int else item
        if type(code) is str:
            run.append(Event(timestamp, code, *values))
        elif code == _RUN:
            run += _unpack_run(timestamp, *values)
        elif code == _EXEC_OF_RUN:
            run += exec_events_of(timestamp, *values)
        else:
            kind, _, build = _SHORT_FORMS[code]
            event = build(timestamp, *values) if build else kind(*values)
            event.timestamp = timestamp
            run.append(event)
    return run
