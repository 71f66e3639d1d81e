import io

from hypothesis import given
from hypothesis import strategies as st

from headrace.formats.lines import LineBuffer

writes = st.lists(st.binary() | st.sampled_from([b"\n", b"a\n\nb", b"\r"]))


def through(buffer, chunks):
    return b"".join([*map(buffer.feed, chunks), buffer.flush()])


def test_a_line_is_held_until_it_is_whole():
    buffer = LineBuffer(b"0: ")
    assert [buffer.feed(data) for data in (b"caf\xc3", b"\xa9\nnext")] == [b"", b"0: caf\xc3\xa9\n"]
    assert [buffer.flush(), buffer.flush()] == [b"0: next", b""]


def test_a_very_long_line_comes_in_parts_behind_one_label():
    buffer, long = LineBuffer(b"0: "), b"x" * 2**21
    assert buffer.feed(long) == b"0: " + long
    assert buffer.feed(b"end\nnext\n") == b"end\n0: next\n"


@given(writes)
def test_without_a_label_the_bytes_are_unchanged(chunks):
    assert through(LineBuffer(), chunks) == b"".join(chunks)


@given(writes)
def test_each_line_gets_one_label_however_the_writes_were_cut(chunks):
    labelled = b"".join(b"7: " + line for line in io.BytesIO(b"".join(chunks)))
    assert through(LineBuffer(b"7: "), chunks) == labelled
