"""What each node costs the manager: with real agents, and with stand-ins for them."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.measure import Bench, Figure, capped, cpu_seconds, rate, scratch, seconds
from benchmarks.stand_ins import STAND_INS, with_stand_ins

REAL = 32
JOBS = capped(5000)
MANAGERS_JOBS, ROUNDS = capped(100_000), 3
IDLE_SECONDS = 15


def figures() -> Iterator[Figure]:
    with scratch() as state, Bench(state, test_size=1, test_cores=1) as bench:
        bare = bench.megabytes()
    with scratch() as state, Bench(state, test_size=REAL, test_cores=1) as bench:
        yield from _measure(bench, REAL, "real agents", bare)
    with with_stand_ins() as (bench, took):
        yield Figure(f"seconds for {STAND_INS:,} stand-ins to join, with CURVE", took, "")
        yield from _measure(bench, STAND_INS, "stand-ins", bare)


def manager_figures() -> Iterator[Figure]:
    """The most jobs that one manager can take in and run. The stand-ins share its machine."""
    count, cpu = MANAGERS_JOBS, []
    with with_stand_ins() as (bench, _):

        def run_them() -> None:
            bench.run("queue", "stop")  # or the stand-ins would keep the queue empty
            bench.run("submit", "--quiet", f"--cc=1-{count}", "/bin/true")
            bench.run("queue", "start")
            bench.run("queue", "drain")

        rates = []
        for _ in range(ROUNDS):
            before = cpu_seconds(bench.pids()[:1])
            rates.append(rate(f"one manager with {STAND_INS:,} stand-ins", count, run_them, 5))
            cpu.append(cpu_seconds(bench.pids()[:1]) - before)
        assert not bench.api.jobs(states=["active", "failed", "canceled"], limit=1)
    yield sorted(rates)[ROUNDS // 2]
    yield Figure("its ms of CPU for a job", 1e3 * statistics.median(cpu) / count, "")


def _measure(bench: Bench, nodes: int, kind: str, bare: float) -> Iterator[Figure]:
    manager, label = bench.pids()[:1], f"{nodes:,} {kind}:"
    grown = bench.megabytes() - bare
    yield Figure(
        f"{label} the manager's KB for each", 1e3 * grown / nodes, f"{grown:.1f} MB in all"
    )
    idle = _cpu_of(manager, lambda: time.sleep(IDLE_SECONDS))[0] / IDLE_SECONDS
    yield Figure(f"{label} idle, us a second for each", 1e6 * idle / nodes, f"{idle:.2%} of a core")
    cpu, took = _cpu_of(
        manager, lambda: bench.run("submit", f"--cc=1-{JOBS}", "--wait", "/bin/true")
    )
    yield Figure(f"{label} ms of CPU for a job", 1e3 * cpu / JOBS, f"{JOBS / took:,.0f} a second")
    cpu, took = _cpu_of(manager, lambda: bench.run("submit", f"-N{nodes}", "--wait", "/bin/true"))
    yield Figure(f"{label} ms for each node of one wide job", 1e3 * cpu / nodes, f"{took:.2f} s")


def _cpu_of(pids: list[int], action: object) -> tuple[float, float]:
    before = cpu_seconds(pids)
    took = seconds(action)
    return cpu_seconds(pids) - before, took
