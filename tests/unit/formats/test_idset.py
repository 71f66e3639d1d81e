import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import idset

from support.strategies import assert_read_or_refused, near


@pytest.mark.parametrize("text", ["1,2,3,5,6,42", "1-3,5-6,42", "[1-3,5-6,42]"])
def test_the_spellings_of_rfc_22_mean_the_same(text):
    assert idset.parse(text) == [1, 2, 3, 5, 6, 42]


def test_an_idset_may_be_empty():
    assert idset.parse("") == idset.parse("[]") == []


def test_ids_are_written_sorted_unique_and_compressed():
    assert idset.encode([42, 6, 5, 1, 3, 2, 2, 0]) == "0-3,5-6,42"


@pytest.mark.parametrize("text", ["01", "1, 2", "1,", "-1", "1-", "1-2-3", "[1", "a", "1\n", "٣"])
def test_a_malformed_part_is_refused(text):
    with pytest.raises(FormatError, match="neither a number nor a range"):
        idset.parse(text)


@pytest.mark.parametrize("text", ["2,1", "1,1", "3-1", "1-3,3-5"])
def test_ids_must_ascend(text):
    with pytest.raises(FormatError, match="must ascend"):
        idset.parse(text)


def test_a_huge_set_is_read_as_ranges_and_never_expanded():
    assert idset.parse_ranges("0-999999999999") == [range(10**12)]
    with pytest.raises(FormatError, match="more than"):
        idset.parse("0-999999999999")


@given(st.sets(st.integers(0, 40) | st.integers(0, 2**32)))
def test_a_set_round_trips(ids):
    text = idset.encode(ids)
    assert idset.parse(text) == idset.parse(idset.bracketed(text)) == sorted(ids)


@given(near("0", "1", "9" * 18, ",", "-", "[", "]"))
def test_any_text_is_read_or_refused(text):
    assert_read_or_refused(idset.parse, text)
