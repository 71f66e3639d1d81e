import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import taskmap


@pytest.mark.parametrize(
    ("raw", "blocks"),
    [
        ("", "[]"),
        ("0", "[[0,1,1,1]]"),
        ("1;0", "[[1,1,1,1],[0,1,1,1]]"),
        ("0-1,4-5;2-3,6-7", "[[0,2,2,2]]"),
        ("0,3;1,4,6;2,5,7", "[[0,3,1,2],[1,2,1,1]]"),
    ],
)
def test_the_forms_agree(raw, blocks):
    assert taskmap.encode(taskmap.parse(raw)) == blocks
    assert taskmap.encode_raw(taskmap.parse(f'{{"version":1,"map":{blocks}}}')) == raw


@given(st.lists(st.integers(0, 5), min_size=1))
def test_every_form_reads_back(nodes):
    for encode in taskmap.encode, taskmap.encode_raw, taskmap.encode_pmi:
        assert taskmap.parse(encode(nodes)) == nodes


@pytest.mark.parametrize(
    "text", ["0;0", "1", "[[0,1,1]]", "[[0,1.5,1,1]]", "[[0,9999,9999,9999]]", "{}", "(vector,)"]
)
def test_a_malformed_map_is_refused(text):
    with pytest.raises(FormatError, match="not a task map"):
        taskmap.parse(text)
