import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace import replay
from headrace.errors import FormatError
from headrace.model.job.eventlog import Event
from headrace.model.job.outcome import exit_code_of

from support.strategies import assert_read_or_refused, damaged, json_values

QUEUED = [
    ("submit", {"userid": 5588, "urgency": 16, "flags": 0}),
    ("validate", None),
    ("depend", None),
    ("priority", {"priority": 16}),
]
RUNNING = [*QUEUED, ("alloc", None), ("start", None)]
CLEAN = ("clean", None)


def ending(status):
    released = ("release", {"ranks": "all", "final": True})
    return [("finish", {"status": status}), released, ("free", None), CLEAN]


def exception(kind, severity=0):
    return "exception", {"type": kind, "severity": severity, "note": "why"}


def log(*entries):
    """The events, stamped 1, 2, 3 and so on."""
    return [Event(float(number), *entry) for number, entry in enumerate(entries, 1)]


def test_each_event_leads_to_the_state_of_rfc_21():
    events = log(*RUNNING, *ending(0))
    states = " ".join(replay(events[:count]).state for count in range(1, len(events) + 1))
    assert states == "NEW DEPEND PRIORITY SCHED RUN RUN CLEANUP CLEANUP CLEANUP INACTIVE"


def test_each_time_is_that_of_the_event_which_entered_the_state():
    job = replay(log(*RUNNING, *ending(0)))
    assert (job.t_submit, job.t_depend, job.t_priority, job.t_sched) == (1, 2, 3, 4)
    assert (job.t_run, job.t_cleanup, job.t_inactive) == (5, 7, 10)


def test_an_active_job_has_no_result_yet():
    job = replay(log(*RUNNING, exception("cancel")))
    assert (job.state, job.result, job.returncode, job.t_inactive) == ("CLEANUP", None, None, None)


@pytest.mark.parametrize(
    ("entries", "result", "returncode", "exit_code"),
    [
        ([*RUNNING, *ending(0)], "COMPLETED", 0, 0),
        ([*RUNNING, *ending(3 << 8)], "FAILED", 3, 3),
        ([*RUNNING, *ending(9)], "FAILED", -9, 137),
        ([*RUNNING, *ending(0x80 | 11)], "FAILED", -11, 139),
        ([*RUNNING, exception("cancel", 1), *ending(0)], "COMPLETED", 0, 0),
        ([*RUNNING, exception("cancel"), *ending(143 << 8)], "CANCELED", 143, 143),
        ([*RUNNING, exception("timeout"), exception("cancel"), *ending(0)], "TIMEOUT", 1, 1),
        ([*QUEUED, exception("cancel"), CLEAN], "CANCELED", -128, 1),
        ([*QUEUED, exception("alloc"), CLEAN], "FAILED", 1, 1),
    ],
)
def test_how_a_job_ended(entries, result, returncode, exit_code):
    job = replay(log(*entries))
    assert (job.result, job.returncode, exit_code_of(job.returncode)) == (
        (result, returncode, exit_code)
    )


@pytest.mark.parametrize(
    "entry", [("urgency", {"urgency": 1}), ("jobspec-update", {"a": 1}), ("flux-restart", None)]
)
def test_only_a_queued_job_goes_back_for_a_new_priority(entry):
    assert replay(log(*QUEUED, entry)).state == "PRIORITY"
    assert replay(log(*RUNNING, entry)).state == "RUN"
    again = replay(log(*QUEUED, entry, ("priority", {"priority": 1})))
    assert (again.state, again.priority, again.t_sched) == ("SCHED", 1, 4)


def test_a_grant_that_crosses_a_cancel_does_not_revive_the_job():
    assert replay(log(*QUEUED, exception("cancel"), ("alloc", None))).state == "CLEANUP"


def test_nothing_changes_an_inactive_job():
    ended = [*RUNNING, *ending(0)]
    assert replay(log(*ended, exception("cancel"))) == replay(log(*ended))


def test_dependencies_are_those_added_and_not_yet_removed():
    changes = [("add", "a"), ("add", "b"), ("remove", "a")]
    entries = [(f"dependency-{verb}", {"description": name}) for verb, name in changes]
    assert replay(log(*QUEUED[:2], *entries)).dependencies == ("b",)


def test_memos_merge_and_null_removes_a_key():
    memos = [("memo", {"a": {"x": 1}, "b": 2}), ("memo", {"a": {"y": 2}, "b": None})]
    assert replay(log(*QUEUED, *memos)).memo == {"a": {"x": 1, "y": 2}}


def test_events_mappings_and_text_give_the_same():
    events = log(*RUNNING, *ending(0))
    text = "\n".join(event.to_json() for event in events)
    assert replay(events) == replay(event.to_dict() for event in events) == replay(text)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ("", "the eventlog is empty"),
        (log(CLEAN), "event 1: .* begins with submit"),
        (log(*RUNNING, ("finish", None)), "event 7: finish lacks 'status'"),
        (log(*RUNNING, ("finish", {"status": "x"})), "event 7: finish has a malformed context"),
    ],
)
def test_a_refusal_names_the_event_and_the_cause(events, cause):
    with pytest.raises(FormatError, match=cause):
        replay(events)


@given(st.integers(1, 10), st.text(), json_values)
def test_an_unknown_event_changes_nothing_wherever_it_is(position, name, value):
    events = log(*RUNNING, *ending(0))
    unknown = Event(99.0, f"site.{name}", {"status": value})
    assert replay([*events[:position], unknown, *events[position:]]) == replay(events)


def test_a_damaged_eventlog_is_read_or_refused():
    events = log(*RUNNING, exception("cancel"), ("memo", {"a": 1}), *ending(0))
    for entries in damaged([event.to_dict() for event in events]):
        assert_read_or_refused(replay, entries)
