"""Busy cores, the cost of one submit, and the cost of doing nothing."""

import sys
import time
from collections.abc import Iterator

from benchmarks.measure import CPUS, Figure, capped, compare, cpu_seconds, instance, run, seconds

NAP, NAPS_PER_CORE = 0.1, capped(150 * CPUS) // CPUS
IDLE_SECONDS = 15


def figures() -> Iterator[Figure]:
    with instance() as bench:
        naps = NAPS_PER_CORE * CPUS
        bench.run("submit", f"--cc=1-{naps}", "--wait", "sleep", str(NAP))
        ended = bench.api.jobs(states=["inactive"], limit=naps)
        took = max(job.t_inactive for job in ended) - min(job.t_run for job in ended)
        yield Figure(
            f"share of the cores' time in jobs of {NAP * 1e3:.0f} ms, in %",
            100 * NAPS_PER_CORE * NAP / took,
            f"{naps} jobs in {took:.2f} s, from the first start to the last end",
            at_least=97,
        )

        found = compare(
            lambda: seconds(lambda: bench.run("submit", "true")),
            lambda: seconds(lambda: run([sys.executable, "-c", "pass"])),
            51,
        )
        yield Figure(
            "time of one submit / python -c pass",
            found.ratio,
            f"{found.ours * 1e3:.0f} and {found.baseline * 1e3:.0f} ms",
            at_most=5,
        )

        bench.api.drain()
        pids = bench.pids()
        before = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        used = cpu_seconds(pids) - before
        yield Figure(
            "CPU of an idle manager and agent, in % of a core",
            100 * used / IDLE_SECONDS,
            f"{used * 1e3:.1f} ms in {IDLE_SECONDS} s",
            at_most=0.1,
        )
