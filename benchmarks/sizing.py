"""What `--mem=auto` reserves for an ensemble, against asking for its maximum with every job.

The real core and store run on virtual time, so the figures do not depend on the machine. A job that
has too little runs out only at its very end, which is the most that a failure can waste.
"""

import heapq
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from headrace.client.jobspec.building import build_template
from headrace.config.settings import Config
from headrace.core.core import Core
from headrace.core.face.core import CoreFace
from headrace.core.ledger import Node
from headrace.core.template import read_template
from headrace.model.job.states import Result
from headrace.model.job.urgency import DEFAULT
from headrace.model.orders import Exited, Launch, Raised, Started
from headrace.model.resources.rset import whole_node
from headrace.store.database import Database
from headrace.store.store import Store

from benchmarks.measure import Figure, capped, scratch

JOBS = capped(2000)
_GIB = 2**30
_NODES, _CORES, _MEMORY = 4, 16, 128 * _GIB
_LEAST, _MOST = 1 * _GIB, 10 * _GIB
_SEEDS = range(1, 6)

_Draw = Callable[[random.Random], float]
_TAILS: dict[str, _Draw] = {
    "Pareto": lambda chance: _LEAST * chance.paretovariate(1.5),
    "log-normal": lambda chance: 2 * _LEAST * chance.lognormvariate(0, 0.6),
}


class _Need(NamedTuple):
    mem: int
    seconds: float


class _Outcome(NamedTuple):
    ratio: float  # of the memory-time
    completed: int
    attempts: int


def figures() -> Iterator[Figure]:
    for tail, draw in _TAILS.items():
        for seed in _SEEDS:
            ratio, completed, attempts = _run(_ensemble(draw, seed))
            yield Figure(
                f"memory-time with auto / with the maximum, {tail}, seed {seed}",
                ratio if completed == JOBS else math.inf,
                f"{completed:,} of {JOBS:,} completed, in {attempts:,} attempts",
                at_most=0.6,
            )


def _ensemble(draw: _Draw, seed: int) -> list[_Need]:
    chance, needs = random.Random(seed), list[_Need]()
    while len(needs) < JOBS:
        if _LEAST <= (mem := draw(chance)) <= _MOST:
            needs.append(_Need(int(mem), chance.uniform(300, 900)))
    return needs


def _run(needs: list[_Need]) -> _Outcome:
    """One bulk submit, to an instance with no history."""
    with scratch() as state:
        database = Database(f"{state}/state.db")
        database.connection.execute("PRAGMA synchronous = OFF")
        try:
            return _run_in(Store(database), needs)
        finally:
            database.close()


def _run_in(store: Store, needs: list[_Need]) -> _Outcome:
    now = 1e9
    core = CoreFace(Core(Config(), store.workflows, store.id_generator(now), store.saved(), now))
    for rank in range(_NODES):
        core.nodes.connected(Node(whole_node(rank, f"node{rank}", _CORES, 0, _MEMORY), "agent"))
    document = build_template({"mem": "auto", "cwd": "/"})
    template = store.jobspecs.add_template(read_template(document), document, None)
    ids = core.submit([(template, "app")] * len(needs), 1000, DEFAULT)
    need_of = dict(zip(ids, needs, strict=True))
    running: list[tuple[float, int, int, Launch]] = []  # a heap, by the time of the end
    reserved, completed, attempts = 0.0, 0, 0
    while True:
        store.commit(step := core.end())
        completed += sum(job.result is Result.COMPLETED for job in step.jobs.values())
        for rank, order in step.orders:
            if isinstance(order, Launch):
                seconds = need_of[order.job].seconds
                reserved, attempts = reserved + order.memory * seconds, attempts + 1
                heapq.heappush(running, (now + seconds, order.job, rank, order))
                core.nodes.report(rank, Started(order.job, order.attempt, now))
        if step.orders or core.busy:
            continue
        if not running:
            most = max(need.mem for need in needs) * sum(need.seconds for need in needs)
            return _Outcome(reserved / most, completed, attempts)
        now, _, rank, launch = heapq.heappop(running)
        core.begin(now)
        about, mem = (launch.job, launch.attempt, now), need_of[launch.job].mem
        if ran_out := mem > launch.memory:
            core.nodes.report(rank, Raised(*about, "oom", "it ran out of its memory"))
        core.nodes.report(rank, Exited(*about, 9 * ran_out, min(mem, launch.memory), 0.0))
