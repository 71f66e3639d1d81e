import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import fastjson
from headrace.formats.text import decode_text, json_or_text, printable, storable, to_bytes

from support.strategies import assert_read_or_refused, json_values

os_texts = st.binary().map(lambda data: data.decode("utf-8", "surrogateescape"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_whatever_its_mark_and_line_ends(encoding, end):
    assert decode_text(f"\ufeffé{end}b{end}".encode(encoding)) == "é\nb\n"


def test_damaged_wide_text_is_refused():
    with pytest.raises(FormatError, match="damaged utf-16 text at byte"):
        decode_text(codecs.BOM_UTF16_LE + b"a\0b")


def test_control_characters_and_stray_bytes_are_spelled_out():
    assert printable("é\x1b[2J\n\udcff") == r"é\x1b[2J\n\xff"


@pytest.mark.parametrize(
    ("text", "value"),
    [("3", 3), ('{"a":[1]}', {"a": [1]}), *((text, text) for text in ("", "010", "NaN", "1e999"))],
)
def test_a_value_is_json_only_if_it_is_valid_json(text, value):
    assert json_or_text(text) == value


@given(st.binary())
def test_bytes_that_are_not_utf8_round_trip(data):
    data = b"x" + data.replace(b"\r", b"")
    assert to_bytes(decode_text(data)) == data


@given(os_texts)
def test_any_text_can_be_shown_and_stored(text):
    assert printable(text).isprintable()
    assert storable(text).encode().decode() == storable(text)


@given(json_values | os_texts)
def test_the_fast_codec_round_trips_and_writes_plain_json(value):
    data = fastjson.dumps([value])
    assert fastjson.loads(data) == json.loads(data.decode()) == [value]


@given(st.sampled_from([b"", codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE]), st.binary())
def test_any_bytes_are_read_or_refused(mark, data):
    assert_read_or_refused(decode_text, mark + data)
