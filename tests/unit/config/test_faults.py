import pytest

from headrace.config.settings import parse_config
from headrace.errors import FormatError


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("fair-share.halflife = '1d'", "fair-share: unknown key halflife; did you mean half-life?"),
        ("banks.a.users = ['ana']", "banks.a.users: Expected table, got array"),
        ("banks.a.users.ana = 0.5", "banks.a.users.ana: Expected int, got float"),
        ("resources.gpu-memory = 40", "resources.gpu-memory: Expected str, got int"),
    ],
)
def test_a_fault_in_what_may_be_left_out_is_named_as_any_other(text, words):
    with pytest.raises(FormatError) as refusal:
        parse_config(text)
    assert str(refusal.value) == words
