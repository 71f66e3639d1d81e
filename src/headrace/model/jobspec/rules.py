"""The rules of a version 2 jobspec: when something happens, act on one of its tasks."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import duration
from headrace.model.jobspec.check import (
    MAX_DURATION_SECONDS,
    check_keys,
    check_positive,
    expect,
    refuse,
)

BUILT_IN_METRICS = ("mean-duration", "queue-time", "succeeded", "failed")
STATUSES = ("started", "completed", "failed", "canceled", "timeout")
GATING_ACTIONS = ("start", "submit")
MOST_FIRINGS = 1_000_000

_KEYS = {"metric": ("name",), "time": ("value",), "status": ("name", "value")}
_BOUNDS = ("above", "below", "value")
_OF_A_METRIC = (*_BOUNDS, "task")
_METRICS_OF_TIME = ("mean-duration", "queue-time")
_STATUS_OF_VERB = {
    "start": "started",
    "complete": "completed",
    "fail": "failed",
    "cancel": "canceled",
}
_ACTION = r"(start|fail|cancel|submit)|(grow|shrink):(?:([^=\s]+)=)?([1-9][0-9]{0,8})"


class Rule(NamedTuple):
    trigger: str
    action: str
    target: str
    amount: int = 0  # of a grow or a shrink
    name: str = ""  # of the metric or the status
    source: str | None = None  # the task that is watched; None is any
    above: float | None = None
    below: float | None = None
    seconds: float = 0.0
    limit: int = 1
    cooldown: float = 0.0
    pools: tuple[tuple[str, int], ...] = ()  # in place of an amount
    lasts: float | None = None  # after which a growth goes back

    def holds_for(self, value: float) -> bool:
        return (self.above is None or value > self.above) and (
            self.below is None or value < self.below
        )


def read_rules(entries: Any, tasks: Collection[str] | None, place: str) -> tuple[Rule, ...]:
    """`tasks` are the names that a rule may use, where those are known."""
    expect(entries, place, list)
    return tuple(_rule(entry, tasks, f"{place}[{index}]") for index, entry in enumerate(entries))


def seconds_at(value: Any, place: str) -> float:
    try:
        seconds = duration.parse(str(value))
    except FormatError as error:
        refuse(place, str(error))
    if seconds > MAX_DURATION_SECONDS:
        refuse(place, f"{value!r} is too long")
    return seconds


def _rule(entry: Any, tasks: Collection[str] | None, place: str) -> Rule:
    expect(entry, place, dict)
    trigger = entry.get("trigger")
    if not isinstance(trigger, str) or trigger not in _KEYS:
        refuse(f"{place}.trigger", f"must be metric, time or status, not {trigger!r}")
    optional = ("limit", "cooldown", "for", *(_OF_A_METRIC if trigger == "metric" else ()))
    check_keys(entry, place, ("trigger", "action", "target", *_KEYS[trigger]), optional)
    if not (action := re.fullmatch(_ACTION, str(entry["action"]))):
        known = "start, fail, cancel, submit, grow:N, shrink:N, grow:POOL=N or shrink:POOL=N"
        refuse(f"{place}.action", f"must be {known}, not {entry['action']!r}")
    source_key = "value" if trigger == "status" else "task"
    for key in {"target", source_key} & entry.keys():
        expect(entry[key], f"{place}.{key}", str)
        if tasks is not None and entry[key] not in tasks:
            refuse(f"{place}.{key}", f"no task is named {entry[key]!r}; known: {', '.join(tasks)}")
    check_positive(limit := entry.get("limit", 1), f"{place}.limit")
    if limit > MOST_FIRINGS:
        refuse(f"{place}.limit", f"must be {MOST_FIRINGS:,} at most")
    name, (above, below) = _name(entry, place), _bounds(entry, place)
    lasts = seconds_at(entry["for"], f"{place}.for") if "for" in entry else None
    if lasts is not None and not (lasts and action[2] == "grow"):
        refuse(f"{place}.for", "must be above zero, and goes with the action grow")
    return Rule(
        trigger,
        action[1] or action[2],
        entry["target"],
        0 if action[3] else int(action[4] or 0),
        name,
        entry.get(source_key),
        above,
        below,
        seconds_at(entry["value"], f"{place}.value") if trigger == "time" else 0.0,
        limit,
        seconds_at(entry.get("cooldown", 0), f"{place}.cooldown"),
        ((action[3], int(action[4])),) if action[3] else (),
        lasts,
    )


def _name(entry: dict[str, Any], place: str) -> str:
    expect(name := entry.get("name", ""), f"{place}.name", str)
    if entry["trigger"] != "status":
        return str(name)
    if (status := _STATUS_OF_VERB.get(name, name)) not in STATUSES:
        refuse(f"{place}.name", f"must be one of {', '.join(STATUSES)}, not {name!r}")
    return str(status)


def _bounds(entry: dict[str, Any], place: str) -> tuple[float | None, float | None]:
    """Above and below. `value` is a floor for an action that ends a job, and else a ceiling."""
    if entry["trigger"] != "metric":
        return None, None
    given = {key: _bound(entry, key, place) for key in _BOUNDS if key in entry}
    if not given or ("value" in given and len(given) > 1):
        refuse(place, "a rule on a metric needs above or below, or else value")
    if "value" in given:
        given = {"below" if entry["action"] in ("fail", "cancel") else "above": given["value"]}
    if len(given) > 1 and given["above"] >= given["below"]:
        refuse(place, f"no value is above {entry['above']} and below {entry['below']}")
    return given.get("above"), given.get("below")


def _bound(entry: dict[str, Any], key: str, place: str) -> float:
    value: float | str = entry[key]
    if isinstance(value, str) and entry["name"] in _METRICS_OF_TIME:
        return seconds_at(value, f"{place}.{key}")
    if isinstance(value, str) or type(value) not in (int, float):
        refuse(f"{place}.{key}", f"must be a number, not {value!r}")
    return value
