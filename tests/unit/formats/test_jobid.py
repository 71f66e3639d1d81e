import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats.jobid import ENCODINGS, JobID, wants_ascii

from support.strategies import assert_read_or_refused, near

RFC_ID = 6731191091817518


@pytest.mark.parametrize(
    ("encoding", "number", "text"),
    [
        ("dec", RFC_ID, "6731191091817518"),
        ("f58", RFC_ID, "ƒuZZybuNNy"),
        ("f58plain", RFC_ID, "fuZZybuNNy"),
        ("hex", RFC_ID, "0x17e9fb8df16c2e"),
        ("dothex", RFC_ID, "0017.e9fb.8df1.6c2e"),
        ("kvs", RFC_ID, "job.0017.e9fb.8df1.6c2e"),
        ("words", RFC_ID, "reform-remote-galileo--heart-package-academy"),
        ("dothex", 0xEDAF97D000000, "000e.daf9.7d00.0000"),
        ("f58", 0, "ƒ1"),
        ("f58", 58, "ƒ21"),
    ],
)
def test_known_ids_are_read_and_written(encoding, number, text):
    assert getattr(JobID(number), encoding) == text
    assert JobID(text) == JobID(f" {text}\n") == number


@pytest.mark.parametrize(
    "value",
    [
        *("", "f", "f0", "fIl", "0x", "-1", "1_000", "1 2", "0017.e9fb", "a-b", "😄😹", "²"),
        *("no-such-words--are-in-it", "f" + "z" * 12, str(2**64), 2**64, -1, 1.0, None),
    ],
)
def test_what_is_no_id_is_refused_and_quoted(value):
    with pytest.raises(FormatError, match="is not a job id") as refusal:
        JobID(value)
    assert repr(value) in str(refusal.value)


@pytest.mark.parametrize(
    ("environment", "plain"),
    [
        ({}, True),
        ({"LANG": "en_US.UTF-8"}, False),
        ({"LC_CTYPE": "C.utf8", "LANG": "C"}, False),
        ({"LC_ALL": "C", "LANG": "C.UTF-8"}, True),
        ({"LANG": "C.UTF-8", "FLUX_F58_FORCE_ASCII": "1"}, True),
    ],
)
def test_the_locale_chooses_the_prefix(environment, plain):
    assert wants_ascii(environment) is plain


@given(st.integers(0, 2**64 - 1))
def test_every_encoding_round_trips(number):
    assert {JobID(getattr(JobID(number), encoding)) for encoding in ENCODINGS} == {number}


@given(near("f", "ƒ", "0x", "job.", "ffff", ".", "1", "yoyo-yoyo-yoyo", "ego-ego-yes", "--"))
def test_any_text_is_read_or_refused(text):
    assert_read_or_refused(JobID, text)
