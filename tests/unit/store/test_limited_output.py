"""Whatever the chunks and restarts, a limit keeps the start and the end, and counts the rest."""

import re
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from headrace.agent.io.clipping import Clipper
from headrace.client.logs.tails import start_of_tail
from headrace.model.orders import Output
from headrace.store.database import Database
from headrace.store.limited_output import LimitedOutput
from headrace.store.output import Outputs

MARK = re.compile(rb"\nheadrace: [a-z ]+, ([\d,]+) bytes in all\n")
TEXTS = st.text("01\n", min_size=1, max_size=300).map(str.encode)
LIMITS = st.integers(1, 400)


def assert_within(kept, whole, limit):
    if len(whole) <= limit:
        assert kept == whole
        return
    start, count, end = MARK.split(kept)
    assert whole.startswith(start) and whole.endswith(end)
    assert len(start) + int(count.replace(b",", b"")) + len(end) == len(whole)
    assert limit // 2 <= len(start) + len(end) <= limit


@given(st.lists(st.tuples(TEXTS, st.sampled_from([1, 2]), st.booleans())), LIMITS)
def test_captured_streams(tmp_path_factory, chunks, limit):
    with closing(Database(str(tmp_path_factory.mktemp("store") / "db"))) as database:
        limited, outputs = {}, Outputs(database)
        for data, stream, restarts in chunks:
            if restarts or stream not in limited:
                limited[stream] = LimitedOutput(database, 7, stream, limit)
            limited[stream].append(Output(7, 1, 0.0, 0, stream, data))
        for stream in (1, 2):
            whole = b"".join(data for data, its_stream, _ in chunks if its_stream == stream)
            assert_within(outputs.page(7, 0, (stream,)).data, whole, limit)


@given(st.lists(TEXTS), LIMITS)
def test_a_file(chunks, limit):
    clipper = Clipper(limit)
    start = b"".join(map(clipper.feed, chunks))
    assert_within(start + clipper.finish()[0], b"".join(chunks), limit)


@given(TEXTS, st.integers(1, 200), st.integers(0, 20000))
def test_the_last_lines_are_found(text, copies, lines):
    data = text * copies
    start = start_of_tail(lambda offset, size: data[offset : offset + size], len(data), lines)
    assert data[start:] == b"".join(data.splitlines(keepends=True)[-lines:] if lines else [])
