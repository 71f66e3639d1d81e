import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import hostlist

from support.strategies import assert_read_or_refused, near


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", ""),
        ("foox,fooy,fooz", "foox fooy fooz"),
        ("[1-3,5-6]", "1 2 3 5 6"),
        ("foo[1-5]", "foo1 foo2 foo3 foo4 foo5"),
        ("foo[0-4]-eth2", "foo0-eth2 foo1-eth2 foo2-eth2 foo3-eth2 foo4-eth2"),
        ("foo1,foo1,foo1", "foo1 foo1 foo1"),
        ("[00-02]", "00 01 02"),
        ("[00-2]", "00 01 02"),
        ("foo[1,1,2,1]", "foo1 foo1 foo2 foo1"),
    ],
)
def test_the_vectors_of_rfc_29(text, hosts):
    assert hostlist.parse(text) == hosts.split()


@pytest.mark.parametrize(
    ("hosts", "text"),
    [
        ("n0 n1 n2 n7", "n[0-2,7]"),
        ("n2 n1", "n[2,1]"),
        ("n09 n10", "n[09-10]"),
        ("n1 n02", "n1,n02"),
        ("a1.x a2.x login", "a[1-2].x,login"),
    ],
)
def test_hosts_are_compressed_in_their_order(hosts, text):
    assert hostlist.encode(hosts.split()) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "cannot read") for text in ("n[1", "n1]", "n[]", "n[a]", "a b", "n[1][2]")),
        *((text, "not an ascending range") for text in ("n[3-1]", "n[1,]", "n[1-2-3]")),
        ("n[0-99999999999]", "more than"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(FormatError, match=cause):
        hostlist.parse(text)


@given(st.lists(st.text("n-0019", min_size=1, max_size=4) | st.text("09", min_size=17)))
def test_hosts_round_trip_with_their_order_repeats_and_zeros(hosts):
    assert hostlist.parse(hostlist.encode(hosts)) == hosts


@given(near("n", "0", "12", ",", "-", "[", "]"))
def test_any_text_is_read_or_refused(text):
    assert_read_or_refused(hostlist.parse, text)
