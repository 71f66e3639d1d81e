"""The quick set of runs that check the properties of the elastic policy."""

from collections import Counter

import pytest

from simulation.policy import replay_policy, simulate_policy

EXPECTED = [
    *("shares compared", "first in line checked", "job resized", "prolog failure"),
    *("reservation kept", "reservation warned of", "suspend", "leftover killed"),
]


@pytest.mark.slow
def test_the_properties_hold_after_every_change():
    reached = Counter()
    for seed in range(20):
        try:
            reached += simulate_policy(seed).reached
        except Exception as error:
            error.add_note(f"seed {seed} failed; replay it with {replay_policy(seed)}")
            raise
    assert [what for what in EXPECTED if not reached[what]] == []
