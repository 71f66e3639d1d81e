import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.model.job.eventlog import Event, parse_eventlog

from support.strategies import assert_read_or_refused, json_values, near

START = '{"timestamp":1552593348.089787,"name":"start"}'


def test_an_event_without_a_context_is_written_without_one():
    assert Event(1552593348.089787, "start").to_json() == START


def test_blank_lines_and_carriage_returns_are_passed_over():
    assert parse_eventlog(f"\n{START}\r\n\n{START}") == [Event(1552593348.089787, "start")] * 2


def test_only_a_newline_ends_a_line():
    (event,) = parse_eventlog('{"timestamp":1,"name":"a\u2028b\x85c"}\n')
    assert event.name == "a\u2028b\x85c"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"timestamp":1,"na', " is not JSON"),
        ('{"timestamp":NaN,"name":"x"}', " is not JSON"),
        ('{"timestamp":1,"name":"x","context":{"a":1e999}}', " is not JSON"),
        ("3", ": an event must be a JSON object"),
        ('{"name":"x"}', ": timestamp"),
        ('{"timestamp":0,"name":"x"}', ": timestamp"),
        ('{"timestamp":"1","name":"x"}', ": timestamp"),
        ('{"timestamp":true,"name":"x"}', ": timestamp"),
        ('{"timestamp":1}', ": name"),
        ('{"timestamp":1,"name":"x","context":[]}', ": context"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(line, cause):
    with pytest.raises(FormatError, match=f"^line 2{cause}"):
        parse_eventlog(f"{START}\n{line}\n")


def test_nesting_too_deep_to_read_is_refused():
    with pytest.raises(FormatError, match="nested too deeply"):
        parse_eventlog("[" * 1_000_000)


contexts = st.none() | st.dictionaries(st.text(), json_values, max_size=2)


@given(st.lists(st.builds(Event, st.floats(1e-6, 1e10), st.text(), contexts), max_size=3))
def test_events_round_trip_as_lines_and_as_an_array(events):
    assert parse_eventlog("".join(event.to_json() + "\n" for event in events)) == events
    assert parse_eventlog(json.dumps([event.to_dict() for event in events])) == events


@given(near(START, "\n", "[", "]", ",", "{}", "null") | json_values.map(json.dumps))
def test_any_text_is_read_or_refused(text):
    assert_read_or_refused(parse_eventlog, text)
