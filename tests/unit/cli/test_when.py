import time
from datetime import datetime

import pytest

from headrace.cli.arguments.when import parse_when
from headrace.errors import FormatError


@pytest.fixture(autouse=True)
def a_tuesday_in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        now = datetime(2030, 1, 15, 10, 30).timestamp()
        patch.setattr(time, "time", lambda: now)
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    {
        "now": "2030-01-15 10:30",
        "+10m": "2030-01-15 10:40",
        "in an hour": "2030-01-15 11:30",
        "1 hour and 30 minutes from now": "2030-01-15 12:00",
        "two weeks ago": "2030-01-01 10:30",
        "2 days ago 9am": "2030-01-13 09:00",
        "1 month ago": "2029-12-15 10:30",
        "5pm": "2030-01-15 17:00",
        "yesterday": "2030-01-14 09:00",
        "last night": "2030-01-14 21:00",
        "tomorrow morning": "2030-01-16 06:00",
        "12:15 am tomorrow": "2030-01-16 00:15",
        "tue 3pm": "2030-01-22 15:00",
        "last Monday": "2030-01-14 09:00",
        "last Tuesday": "2030-01-08 09:00",
        "this Friday at noon": "2030-01-18 12:00",
        "next Friday": "2030-01-25 09:00",
        "next month": "2030-02-01 09:00",
        "Jan 2 8am": "2031-01-02 08:00",
        "6/21 8am": "2030-06-21 08:00",
        "03/04/2030": "2030-03-04 00:00",
        "21 June 2030 8:30pm": "2030-06-21 20:30",
        "2030-06-21T08:00Z": "2030-06-21 10:00",
        "Sun Oct 27 02:30:00 CEST 2030": "2030-10-27 02:30+02:00",
        "Sun Oct 27 02:30:00 CET 2030": "2030-10-27 02:30+01:00",
    }.items(),
)
def test_spellings(text, meant):
    assert parse_when(text) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        *("tomorrow 25:00", "Feb 30", "2030-02-30", "tomorrow at 5", "9am 10am", "tomorow 9am"),
        *("", "at", "last", "2030", "in inf", "in 2h ago", "in 99999 years", "next blue moon"),
    ],
)
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(FormatError, match="is not a time; write an offset"):
        parse_when(text)


@pytest.mark.parametrize(
    ("text", "cause", "cures"),
    [
        ("03/04", "ambiguous", "2030-03-04 or 2030-04-03"),
        ("2030-03-31 2:30am", "skipped", "2030-03-31T01:30+01:00 or 2030-03-31T03:30+02:00"),
        ("2030-10-27T02:30", "twice", "2030-10-27T02:30+02:00 or 2030-10-27T02:30+01:00"),
    ],
)
def test_a_doubtful_time_is_refused_with_cures_that_work(text, cause, cures):
    with pytest.raises(FormatError, match=cause) as refusal:
        parse_when(text)
    assert str(refusal.value).endswith(f"; write {cures}")
    earlier, later = map(parse_when, cures.split(" or "))
    assert earlier < later


def test_a_weekday_must_agree_with_its_date():
    with pytest.raises(FormatError, match="2030-06-21 is a Friday"):
        parse_when("Monday, June 21 2030")
