"""A packed amount behaves like a vector with one number for each kind."""

from hypothesis import given
from hypothesis import strategies as st

from headrace.formats.count import MAX_COUNT
from headrace.model.resources.amount import (
    CORES,
    GPUS,
    KINDS,
    MEMORY,
    NOTHING,
    amount_of,
    counts_of,
    covering,
    covers,
    divided,
    greater,
    is_overdrawn,
    lesser,
    surplus,
    times_within,
)
from headrace.model.resources.shape import shape_of

# Small numbers meet as equals and zeros, and large ones would carry into the next field.
counts = st.integers(0, 3) | st.integers(0, 2**190)
signed = counts | counts.map(lambda count: -count)
needs = st.tuples(*[counts] * len(KINDS))
vectors = st.tuples(*[signed] * len(KINDS))


@given(vectors, vectors, st.integers(-1000, 1000))
def test_arithmetic_goes_kind_by_kind(first, second, times):
    a, b, pairs = amount_of(*first), amount_of(*second), list(zip(first, second, strict=True))
    assert counts_of(a) == first
    assert (a == b) == (first == second)
    assert counts_of(a + b) == tuple(x + y for x, y in pairs)
    assert counts_of(a - b) == tuple(x - y for x, y in pairs)
    assert counts_of(a * times) == tuple(x * times for x in first)
    assert counts_of(lesser(a, b)) == tuple(map(min, pairs))
    assert counts_of(greater(a, b)) == tuple(map(max, pairs))


@given(vectors)
def test_an_amount_is_its_surplus_less_its_debt(vector):
    amount = amount_of(*vector)
    assert counts_of(surplus(amount)) == tuple(max(count, 0) for count in vector)
    assert surplus(amount) - surplus(-amount) == amount
    assert is_overdrawn(amount) == (min(vector) < 0)


@given(vectors)
def test_an_amount_is_the_sum_of_its_kinds(vector):
    amount = amount_of(*vector)
    assert sum(kind.part(amount) for kind in KINDS) == amount
    for kind, count in zip(KINDS, vector, strict=True):
        assert kind.part(amount) == kind.of(count)
        assert kind.count(kind.without(amount)) == 0


@given(st.lists(vectors, max_size=4), needs)
def test_covering_looks_only_at_the_kinds_that_are_needed(haves, need):
    enough = [h for h in haves if all(x >= n for x, n in zip(h, need, strict=True) if n)]
    amounts = [amount_of(*have) for have in haves]
    assert covering(amounts, amount_of(*need)) == [amount_of(*have) for have in enough]


@given(vectors, needs.filter(any))
def test_times_within_is_the_most_that_is_covered(have, need):
    amount, each = amount_of(*have), amount_of(*need)
    times = times_within(amount, each)
    assert times == max(0, min(x // n for x, n in zip(have, need, strict=True) if n))
    assert covers(amount, each) == (times > 0)


@given(needs, st.integers(1, 100))
def test_division_rounds_each_kind_down(need, parts):
    assert counts_of(divided(amount_of(*need), parts)) == tuple(count // parts for count in need)


@given(needs, needs)
def test_amounts_sort_by_gpus_then_memory_then_cores(first, second):
    def scarcest_first(amount):
        return GPUS.count(amount), MEMORY.count(amount), CORES.count(amount)

    a, b = amount_of(*first), amount_of(*second)
    assert (a < b) == (scarcest_first(a) < scarcest_first(b))


def test_fractions_add_up_exactly():
    node, tenth = amount_of(cores=16, gpus=1), CORES.one + GPUS.of(0.1)
    assert times_within(node, tenth) == 10
    assert GPUS.part(node - tenth * 10) == NOTHING
    assert not covers(node - tenth * 10, GPUS.of(0.0001))


def test_the_largest_jobspec_spills_into_no_other_kind():
    def most(kind, *within, **more):
        return {"type": kind, "count": MAX_COUNT, **more} | ({"with": within} if within else {})

    memory = {"type": "memory", "count": 4095, "unit": "PB"}
    slot = most("slot", most("socket", most("core"), memory), label="task")
    shape = shape_of([most("node", most("socket", slot))])
    assert counts_of(shape.least.amount) == (MAX_COUNT**5, 0, MAX_COUNT**4 * 4095 * 2**50)
