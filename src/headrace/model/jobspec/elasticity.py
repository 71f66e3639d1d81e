"""The jobspec attributes for a job's changing size and for its times."""

from typing import Any, NamedTuple

from headrace.formats.tree import Tree
from headrace.model.jobspec.check import check_duration, check_keys, expect, refuse
from headrace.model.resources.shape import Shape

MODES = ("tasks", "notify", "restart")
WANTED_NODES = "wanted-nodes"  # the metric by which a nested instance says what it can use
TIMES = ("start-at", "start-by", "finish-by", "kill-at")


class Elasticity(NamedTuple):
    mode: str | None = None  # how the program is told
    malleable: bool = False
    weight: float = 1.0
    grace: float = 30.0
    reclaimable_after: float = 0.0
    preemptible_after: float | None = None
    requeue: bool = False
    suspends: bool = False  # when it is preempted


class Timing(NamedTuple):
    """Seconds since the epoch, or 0 for none."""

    start_at: float = 0.0
    start_by: float = 0.0
    finish_by: float = 0.0
    kill_at: float = 0.0
    cancel_if_late: bool = False


RIGID, UNTIMED = Elasticity(), Timing()


def read_elasticity(system: Tree, shape: Shape, nests: bool) -> Elasticity:
    table, place = system.get("elastic", {}), "attributes.system.elastic"
    check_elastic(table, place)
    if (on_preempt := system.get("on-preempt")) not in (None, "end", "suspend"):
        refuse("--on-preempt", f"must be end or suspend, not {on_preempt!r}")
    after = system.get("preemptible-after", 0.0 if on_preempt else None)
    elasticity = Elasticity(
        table.get("on-resize"),
        table.get("malleable", False),
        table.get("weight", 1.0),
        table.get("grace", RIGID.grace),
        table.get("reclaimable-after", 0.0),
        after,
        system.get("requeue", False),
        on_preempt == "suspend",
    )
    if (elasticity.mode or elasticity.malleable) and (problem := why_not_resizable(shape, nests)):
        refuse(place, problem)
    if nests and elasticity.mode:
        refuse("--on-resize", "a batch job's instance gains and loses nodes by itself")
    if elasticity.malleable and not (elasticity.mode or nests):
        refuse("--malleable", "needs --on-resize=tasks, notify or restart, to tell the program")
    if elasticity.malleable and shape.parts[0].size.fixed:
        refuse("--malleable", "needs a range of sizes, such as -n 2-8 or -N 1-4")
    return RIGID if elasticity == RIGID else elasticity


def check_elastic(table: Any, place: str) -> None:
    keys = ("malleable", "on-resize", "weight", "grace", "reclaimable-after")
    check_keys(table, place, (), keys)
    expect(table.get("malleable", False), f"{place}.malleable", bool)
    if table.get("on-resize", "tasks") not in MODES:
        refuse(f"{place}.on-resize", f"must be {', '.join(MODES)}, not {table['on-resize']!r}")
    if type(weight := table.get("weight", 1)) not in (int, float) or not 0 < weight < 1e9:
        refuse(f"{place}.weight", f"must be a number above zero, not {weight!r}")
    for key in keys[3:]:
        check_duration(table.get(key, 0), f"{place}.{key}")


def why_not_resizable(shape: Shape, nests: bool) -> str | None:
    if len(shape.slots) > 1:
        return "a job with several kinds of slot has no one size to change"
    if nests and not shape.parts[0].nodes:
        return "a nested instance is resized by nodes, so give it -N"
    return None


def read_timing(system: Tree) -> Timing:
    if (table := system.get("timing")) is None:
        return UNTIMED
    place = "attributes.system.timing"
    check_keys(table, place, (), (*TIMES, "if-late"))
    for key in TIMES:
        check_duration(table.get(key, 0), f"{place}.{key}")
    if table.get("if-late", "run") not in ("run", "cancel"):
        refuse("--if-late", f"must be run or cancel, not {table['if-late']!r}")
    if "if-late" in table and not table.get("start-at"):
        refuse("--if-late", "goes with --start-at")
    start_at, start_by, finish_by, kill_at = (table.get(key, 0.0) for key in TIMES)
    return Timing(start_at, start_by, finish_by, kill_at, table.get("if-late") == "cancel")
