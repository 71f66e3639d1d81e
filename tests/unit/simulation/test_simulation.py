"""The quick set. `make soak` runs many more seeds."""

import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import count
from string import digits
from types import SimpleNamespace

import pytest

from simulation.fakes.daemon import this_daemon
from simulation.planted import BUGS
from simulation.run import replay_command, simulate
from simulation.scenario import Scenario
from simulation.world import World
from support.paths import TESTS
from support.soak import scaled

QUICK_SEEDS = range(200)
BOUNDARIES = {
    "manager": ["commit", "send", "reply"],
    "agent": ["spool write", "spawn", "send"],
}
CRASHES = [
    *(
        f"{daemon} crashes {side} a {effect}"
        for daemon, effects in BOUNDARIES.items()
        for effect in effects
        for side in ("before", "after")
    ),
    *(f"{daemon} crashes after a receive" for daemon in BOUNDARIES),
]
FAULTS = [
    *("manager killed", "agent killed", "agent stopped", "manager stalls", "agent stalls"),
    *("power cut, spool lost", "power cut, spool torn", "leftover killed", "node silent"),
    *("message lost", "message repeated", "message late", "message carried over"),
    *("connection cut", "short partition", "long partition"),
    *("clock steps back", "clock steps ahead"),
    *("commit fails", "write fails", "spool write fails", "fork fails"),
    *("file stalls", "placing a task raises", "a spawn raises", "a report raises"),
]
FEATURES = [
    *(
        "prefetched start",
        "Recall order",
        "request about a prefetched job",
        "prefetched job written off",
    ),
    *("prefetched start on several nodes", "prefetched dependent", "prefetched under a throttle"),
    *("dependency kept", "dependency failure", "Rerun done", "submit repeated"),
    *("canceled by --max-fails", "stopped sweep rerun"),
    *("prolog starts", "epilog starts", "prolog failure", "internal failure", "partial release"),
    *("requeue", "realloc", "timeout failure", "preempt failure", "output kept"),
    "output clipped",
    *("grow", "shrink", "shrink-confirm", "resize-lapse", "resize failure", "task rebound"),
    *("Raise done", "SetUrgency done", "Update done", "Kill done", "Shutdown done"),
    *("Suspend done", "resume", "task frozen", "oom failure", "reading kept"),
    *("sized from history", "sized larger", "UpdateJobs done"),
    *("job COMPLETED", "job FAILED", "job CANCELED", "job TIMEOUT"),
]


def reached_by(seed, crash_at=None):
    try:
        return simulate(seed, crash_at).reached
    except Exception as error:
        error.add_note(f"seed {seed} failed; replay it with {replay_command(seed, crash_at)}")
        raise


def run_module(*arguments, **variables):
    environment = os.environ | variables
    path = [str(TESTS), environment.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(path)
    command = [sys.executable, "-m", "simulation", *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.slow
def test_the_quick_set_passes_and_meets_every_fault_and_feature():
    reached = sum(map(reached_by, QUICK_SEEDS), Counter())
    assert [what for what in (*FAULTS, *FEATURES) if not reached[what]] == []
    assert len(reached.keys() & CRASHES) > len(CRASHES) / 2  # the next test has them all


def first_seed_with(*features, suits, most_boundaries):
    for seed in range(1000):
        if suits(Scenario(World(seed))):
            reached = reached_by(seed, crash_at=0)
            if all(map(reached.get, features)) and reached["boundary"] <= most_boundaries:
                return seed
    raise AssertionError(f"no small run has {features}")


def boundaries_by_kind(seed):
    """The numbers of a faultless run's boundaries, by the daemon that passes them and how."""
    found, numbers = defaultdict(list), count(1)

    def note(name):
        found[this_daemon().role.rstrip(digits), name].append(next(numbers))

    simulate(seed, make_faults=lambda _: SimpleNamespace(at_boundary=note, heal=lambda: None))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "suits"),
    [
        (("prefetched start", "Recall order"), lambda it: it.stream),
        (("grow", "shrink"), lambda it: it.elastic),
        (("prolog starts", "partial release"), lambda it: "prolog" in it.scripts),
    ],
    ids=["prefetched", "resized", "with scripts"],
)
def test_a_crash_at_each_boundary_of_a_run_in_turn(features, suits):
    seed = first_seed_with(*features, suits=suits, most_boundaries=350)
    kinds = boundaries_by_kind(seed).values()
    chosen = [number for numbers in kinds for number in numbers[:: scaled(5, 1)]]
    reached = sum((reached_by(seed, number) for number in chosen), Counter())
    assert sum(reached[crash] for crash in CRASHES) == len(chosen)
    assert [crash for crash in CRASHES if not reached[crash]] == []


@pytest.mark.parametrize("seed", range(4))
def test_a_seed_gives_the_same_run_in_any_process(seed):
    lines = []
    digest = simulate(seed, show=lines.append).digest
    assert digest == simulate(seed).digest != simulate(seed + 1).digest
    for hash_seed in "12":
        trace = run_module(f"--trace={seed}", PYTHONHASHSEED=hash_seed).splitlines()
        assert trace.pop() == f"passed, with digest {digest}"
        # The log names the run's directory.
        assert [line for line in trace if " logs " not in line] == [
            line for line in lines if " logs " not in line
        ]


@pytest.mark.slow
def test_the_soak_sums_up_its_workers():
    jobs = sum(reached_by(seed)["submit"] for seed in range(5, 17))
    summary = run_module("--first=5", "--seeds=12", "--workers=2")
    assert re.fullmatch(
        rf"0 of 12 seeds failed in \d+ s; the others had {jobs:,} jobs .*\n", summary
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught_and_its_seed_is_named(name):
    with BUGS[name].planted(), pytest.raises(AssertionError, match=BUGS[name].symptom) as caught:
        for seed in range(2000):
            reached_by(seed)
    assert replay_command(seed) in caught.value.__notes__[0]
    reached_by(seed)  # the bug was at fault, and nothing else
