"""Runs the named suites, or all of them: `make bench ARGS="jobs"`."""

import argparse
import os
import platform
from functools import partial

from benchmarks import (
    elastic,
    endurance,
    history,
    intake,
    jobs,
    nodes,
    others,
    rates,
    reading,
    scheduling,
    scripts,
    sizing,
    web,
    workflows,
)

RATES = {
    **{f"rate-{name}": partial(rates.figures, name) for name in rates.ROWS},
    "rate-batch": scripts.batch_figures,
    "rate-calls": scripts.call_figures,
}
SUITES = {
    **RATES,
    "jobs": jobs.figures,
    "reading": reading.figures,
    "endurance": endurance.figures,
    "others": others.figures,
    "workflows": workflows.figures,
    "scheduling": scheduling.figures,
    "nodes": nodes.figures,
    "manager": nodes.manager_figures,
    "growth": elastic.growth_figures,
    "malleable": elastic.trace_figures,
    "sizing": sizing.figures,
    "intake": intake.figures,
    "history": history.figures,
    "disk": history.disk_figures,
    "web": web.figures,
    "web-table": web.table_figures,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(["rates", *SUITES]))
    asked = parser.parse_args().suites or list(SUITES)
    names = [name for each in asked for name in (RATES if each == "rates" else [each])]
    if unknown := set(names) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")
    print(f"{len(os.sched_getaffinity(0))} CPUs, Python {platform.python_version()}")
    for name in names:
        print(f"\n{name}")
        for figure in SUITES[name]():
            print(figure.line(), flush=True)


main()
