"""The rule behind `--mem=auto`, `-t auto` and `efficiency`."""

from hypothesis import given
from hypothesis import strategies as st

from headrace.model.job.suggestions import LEAST_MEM, Need, round_mem, suggest_mem, suggest_seconds

GIB = 2**30


def needs(*gibibytes):
    return [Need(int(size * GIB), 1.0) for size in gibibytes]


def test_jobs_that_are_alike_are_all_covered():
    assert 1.2 * GIB < suggest_mem(needs(*[1.0, 1.1, 1.2] * 30)) <= 1.5 * GIB


def test_a_long_tail_is_left_to_the_retries():
    assert suggest_mem(needs(*[1] * 97, 5, 8, 10)) == 1.25 * GIB


def test_few_jobs_get_a_wider_margin():
    assert suggest_mem(needs(1, 1, 1)) > suggest_mem(needs(*[1] * 100))


@given(st.integers(0, 2**50))
def test_a_size_is_rounded_up_by_a_quarter_at_most(size):
    assert max(size, LEAST_MEM) <= round_mem(size) <= max(size * 1.25, LEAST_MEM)
    assert round_mem(size) % 2**20 == 0


@given(st.lists(st.floats(0, 1e7), min_size=1))
def test_a_limit_is_whole_minutes_and_well_past_the_longest_run(runs):
    limit = suggest_seconds([Need(0, seconds) for seconds in runs])
    assert limit % 60 == 0 and limit >= max(60, 1.49 * max(runs))
