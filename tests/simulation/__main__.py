"""Runs many seeds on all cores, or one with its trace."""

import argparse
import gc
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from simulation.policy import replay_policy, simulate_policy
from simulation.providers import replay_providers, simulate_providers
from simulation.run import replay_command, simulate


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--counts", action="store_true", help="show how often each thing happened")
    parser.add_argument("--trace", type=int, metavar="SEED", help="run one, and show all it does")
    parser.add_argument("--crash-at", type=int, metavar="N", help="with --trace: the only fault")
    parser.add_argument("--providers", action="store_true", help="get nodes from batch systems")
    parser.add_argument("--policy", action="store_true", help="check the elastic policy")
    options = parser.parse_args()
    run, replay = simulate, replay_command
    if options.providers:
        run, replay = simulate_providers, replay_providers
    elif options.policy:
        run, replay = simulate_policy, replay_policy
    if options.trace is not None and run is not simulate:
        print(f"passed, with digest {run(options.trace, print).digest}")
        return 0
    if options.trace is not None:
        print(f"passed, with digest {simulate(options.trace, options.crash_at, print).digest}")
        return 0
    return soak(range(options.first, options.first + options.seeds), run, replay, options)


def soak(seeds, run, replay, options):
    began, reached, failures = time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(options.workers, initializer=collect_less_garbage) as pool:
        attempt = partial(try_seed, run)
        for seed, outcome in zip(seeds, pool.map(attempt, seeds, chunksize=10), strict=True):
            if isinstance(outcome, str):
                failures += 1
                print(f"seed {seed} failed: {outcome}\n    {replay(seed)}", flush=True)
            else:
                reached += outcome
    for what, times in sorted(reached.items()) if options.counts else ():
        print(f"{times:>10,} {what}")
    print(
        f"{failures:,} of {len(seeds):,} seeds failed in {time.monotonic() - began:.0f} s; "
        f"the others had {reached['submit']:,} jobs and {reached['step']:,} checked steps"
    )
    return 1 if failures else 0


def collect_less_garbage():
    gc.freeze()
    gc.set_threshold(50_000)


def try_seed(run, seed):
    """Returns what the run reached, or a line on how it failed."""
    try:
        return run(seed).reached
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{error!r:.300} in {os.path.basename(place.filename)}:{place.lineno}"


if __name__ == "__main__":
    sys.exit(main())
