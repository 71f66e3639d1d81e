"""The cost of scheduling: of one decision, of the default policy, and of a whole trace."""

import inspect
import json
import os
import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from subprocess import check_output

from headrace.config.fair_share import FairShareConfig
from headrace.config.settings import Config, SchedulerConfig
from headrace.core.ledger import Node
from headrace.core.template import Template
from headrace.model.jobspec.sizing import Size, size_job
from headrace.model.resources.grouping import ANYWHERE, Grouping
from headrace.model.resources.layout import TaskRule
from headrace.model.resources.rset import whole_node
from headrace.model.resources.shape import shape_of
from headrace.sim.racks import put_in_racks
from headrace.sim.simulation import Simulation
from headrace.sim.workload import SimulatedJob, Workload

from benchmarks.measure import (
    CPUS,
    HEADRACE,
    Figure,
    capped,
    compare,
    instance,
    run,
    seconds,
    xargs,
)

DECISIONS = {"easy": capped(400), "conservative": capped(100), "learned": capped(100)}  # a round
JOBS, NODES, QUEUED = capped(3000), capped(10_000), capped(100_000)
DATA = Path(os.environ.get("HEADRACE_REFERENCE_DATA") or "../shared/data")
KTH, KTH_JOBS = DATA / "traces/KTH-SP2-1996-2.swf.gz", 28481
SIZES = [Size(ntasks=n) for n in (1, 1, 4, 16)] + [Size(nodes=n) for n in (1, 1, 2, 8)]
SIZES += [Size(ntasks=2, gpus_per_task=1), Size(ntasks=4, mem="8G")]
RACK_NODES = 20
SAME_RACK = Grouping((("rack", 1),))
IN_RACKS = [(Size(nodes=n), SAME_RACK) for n in (2, 8)] + [(Size(ntasks=32), SAME_RACK)]
IN_RACKS += [(Size(nodes=3), Grouping(spread="rack")), (Size(shape="rack=2/slot=2/node"), ANYWHERE)]


def figures() -> Iterator[Figure]:
    for policy in DECISIONS:
        for what, ours, baseline, limit in (
            (f"at {NODES:,} nodes / at 100", (NODES, 1000), (100, 1000), 3),
            (f"with {QUEUED:,} queued / with 1,000", (100, QUEUED), (100, 1000), 1.2),
            (
                f"at {NODES:,} nodes in racks with 1,000 users / at 100 with one",
                *((NODES, 1000, True, 1000), (100, 1000, True, 1), 3),
            ),
        ):
            sides = (_Machine(policy, *size).decision_seconds for size in (ours, baseline))
            found = compare(*sides, 5)
            detail = f"{found.ours * 1e6:.0f} and {found.baseline * 1e6:.0f} us"
            yield Figure(f"a decision of {policy} {what}", found.ratio, detail, at_most=limit)
    yield from _throughput()
    if KTH.exists():
        found = compare(
            lambda: seconds(lambda: run([HEADRACE, "simulate", str(KTH), "--queue-depth=0"])),
            lambda: seconds(lambda: xargs(KTH_JOBS)),
            3,
        )
        detail = f"{found.ours:.1f} and {found.baseline:.1f} s"
        yield Figure(f"KTH under easy / xargs -P{CPUS}", found.ratio, detail, at_most=1)
        yield from _learned_on_kth()


def _learned_on_kth() -> Iterator[Figure]:
    """These come from virtual time, so one run gives them exactly."""
    command = [HEADRACE, "simulate", str(KTH), "--queue-depth=0", "--json", "--policy"]
    easy, learned = (json.loads(check_output([*command, policy])) for policy in ("easy", "learned"))
    slowdown, detail = (
        learned["mean_bounded_slowdown"],
        f"easy: {easy['mean_bounded_slowdown']:.1f}",
    )
    yield Figure("mean bounded slowdown of KTH under learned", slowdown, detail, at_most=46)
    ratio = learned["max_wait"] / easy["max_wait"]
    detail = f"{learned['max_wait']:,.0f} and {easy['max_wait']:,.0f} s"
    yield Figure("longest wait of KTH under learned / easy", ratio, detail, at_most=1.5)


def _throughput() -> Iterator[Figure]:
    with instance() as bench:

        def ensemble(policy: str) -> float:
            bench.api.load_policy(policy)
            return seconds(lambda: bench.run("submit", f"--cc=1-{JOBS}", "--wait", "/bin/true"))

        found = compare(lambda: ensemble("easy"), lambda: ensemble("fcfs"), 7)
    detail = f"{JOBS / found.ours:,.0f} and {JOBS / found.baseline:,.0f} a second"
    yield Figure("rate of /bin/true jobs under easy / fcfs", 1 / found.ratio, detail, at_least=0.9)


class _Machine:
    """Full, with a queue of the given length that is topped up as jobs start.

    With `users`, fair share is on, and each job is that of a user who is picked at random.
    """

    def __init__(
        self, policy: str, nodes: int, queued: int, racks: bool = False, users: int = 0
    ) -> None:
        self._users = users
        self._queued, self._random = queued, random.Random(0)
        self._decisions = DECISIONS[policy]
        shapes = [shape_of(size_job(size).resources) for size in SIZES]
        if racks:
            shapes += [shape_of(size_job(size).resources, "", rule) for size, rule in IN_RACKS]
        self._templates = [
            Template(shape=shape, tasks=(TaskRule("task", "slot", 1),), duration=limit)
            for shape in shapes
            for limit in (600, 3600, 14400)
        ]
        machine = [Node(whole_node(r, f"n{r}", 16, 2, 64 << 30), "simulated") for r in range(nodes)]
        workload = Workload(nodes=machine, jobs=[], epoch=1e9)
        if users:
            workload.config = Config(fair_share=FairShareConfig())
        if racks:
            put_in_racks(workload, RACK_NODES)
        self._simulation = simulation = Simulation(workload, SchedulerConfig(policy=policy), {})
        self._spent = 0.0
        core = simulation.core._core
        self._time_calls(core.allocation, "enqueue", "free", "answers")
        self._time_calls(core.users, "catch_up")
        while self._top_up():
            simulation.advance()
        for _ in range(5):
            self.decision_seconds()

    def decision_seconds(self) -> float:
        """The time for each job that ends: in the queue, the shares and the scheduler."""
        self._spent = 0.0
        goal = self._simulation.ended + self._decisions
        while self._simulation.ended < goal:
            self._top_up()
            self._simulation.advance()
        return self._spent / self._decisions

    def _top_up(self) -> bool:
        simulation = self._simulation
        wanted = self._queued - simulation.waiting
        for _ in range(wanted):
            template = self._random.choice(self._templates)
            runtime = template.duration * self._random.uniform(0.1, 1)
            userid = self._random.randrange(self._users) if self._users else 0
            job = SimulatedJob("", simulation.now, runtime, template, userid=userid)
            simulation.arrivals.append(job)
        return wanted > 0

    def _time_calls(self, target: object, *names: str) -> None:
        for name in names:
            method = getattr(target, name)
            timed = self._timed_steps if inspect.isgeneratorfunction(method) else self._timed
            setattr(target, name, partial(timed, method))

    def _timed(self, method: object, *arguments: object) -> object:
        """A call within another is counted once."""
        began, before = time.perf_counter(), self._spent
        result = method(*arguments)
        self._spent = before + time.perf_counter() - began
        return result

    def _timed_steps(self, method: object, *arguments: object) -> Iterator[object]:
        steps = method(*arguments)
        while item := self._timed(next, steps, None):
            yield item
