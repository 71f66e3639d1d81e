"""Inputs for the properties that every reader shares."""

from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats.tree import copied

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=8),
)
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
AWKWARD = [None, True, False, 0, -1, 1.5, 10**400, "", "x", "\0", "\ud800", [], [[]], {}, {"": {}}]


def near(*pieces):
    """Any text, and text made of a format's own pieces, which gets further into its reader."""
    return st.text() | st.lists(st.sampled_from(pieces), max_size=8).map("".join)


def damaged(document):
    """Each copy of the document that lacks one value, or has an awkward one in its place."""
    keys = range(len(document)) if isinstance(document, list) else list(document)
    for key in keys:
        inner = damaged(document[key]) if isinstance(document[key], dict | list) else ()
        for value in (*AWKWARD, *inner):
            changed = copied(document)
            changed[key] = value
            yield changed
        changed = copied(document)
        del changed[key]
        yield changed


def assert_read_or_refused(read, value):
    """Any error but a FormatError, or one that gives no reason, fails the test."""
    try:
        read(value)
    except FormatError as error:
        assert str(error).strip()
