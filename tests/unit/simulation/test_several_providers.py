"""The quick set of runs whose nodes come from batch systems."""

from collections import Counter

from simulation.providers import replay_providers, simulate_providers

EXPECTED = [
    *("cpu is asked", "gpu is asked", "stuck is asked", "submit fails", "status fails"),
    *("allocation canceled", "allocation preempted", "job COMPLETED", "manager killed"),
    *("preemption announced", "requeued with its allocation"),
]


def test_every_job_ends_and_every_allocation_is_given_back():
    reached = Counter()
    for seed in range(40):
        try:
            reached += simulate_providers(seed).reached
        except Exception as error:
            error.add_note(f"seed {seed} failed; replay it with {replay_providers(seed)}")
            raise
    assert [what for what in EXPECTED if not reached[what]] == []


def test_a_seed_gives_the_same_run():
    assert simulate_providers(3).digest == simulate_providers(3).digest
