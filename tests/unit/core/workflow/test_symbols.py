"""Dependencies by symbol, and what a symbol remembers."""

import pytest

import headrace

from support.steps import fates, from_file, held, release, seq_of, waiting

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def test_an_update_waits_for_earlier_readers_whatever_their_result(hr):
    hr.sh("true", makes="db")
    reader = held(hr, "false", needs="db")
    update, next_reader = hr.sh("true", updates="db"), hr.sh("true", needs="db")
    reader.wait_event("depend")
    assert waiting(update, next_reader)
    release(reader)
    assert fates(reader, update, next_reader) == ["failed", "completed", "completed"]


def test_a_consumer_without_a_producer_runs_with_a_warning_but_a_first_update_has_none(hr):
    assert "no producer of typo" in hr("submit", "--wait", "--needs=typo", "true").stderr
    assert hr("submit", "--wait", "--updates=fresh", "true").stderr == ""
    with pytest.warns(UserWarning, match="no producer of typo"):
        assert hr.sh("true", needs="typo").wait().success


CONDITIONS = {
    "": False,
    "?when=any": True,
    "?when=notok": False,
    "?exit=0,3": True,
    "?exit=3": False,
    "?match=any": True,
    "?match=any&when=notok": True,
    "?match=any;exit=3": True,
    "?match=any&exit=4": False,
}


def test_conditions_judge_alike_before_and_after_the_producers_end(hr):
    producers = held(hr, "true", makes="s"), held(hr, "exit 3", makes="s")
    before = {query: hr.sh("true", needs="s" + query) for query in CONDITIONS}
    release(*producers)
    hr.instance.wait(producers)
    after = {query: hr.sh("true", needs="s" + query) for query in CONDITIONS}
    for jobs in (before, after):
        assert {query: job.wait().success for query, job in jobs.items()} == CONDITIONS


def test_the_first_of_many_is_enough(hr):
    bad, good, slow = (held(hr, script, makes="s") for script in ("false", "true", "true"))
    consumer = hr.sh("true", needs="s?match=any")
    release(bad)
    bad.wait()
    assert waiting(consumer)
    release(good)
    assert consumer.wait().success
    assert slow.info().result is None


def test_the_user_and_global_scopes_are_apart(hr):
    hr.sh("false", makes="s")
    producer = held(hr, makes="s?scope=global")
    own, shared = hr.sh("true", needs="s"), hr.sh("true", needs="s?scope=global", dag="d")
    assert fates(own) == ["knock_on"]
    assert waiting(shared)
    release(producer)
    assert shared.wait().success


def test_an_older_round_delays_a_consumer_but_does_not_judge_it(hr):
    old, first = held(hr, "false", makes="s"), hr.sh("true", needs="s")
    new, second = hr.sh("true", makes="s"), hr.sh("true", needs="s")
    new.wait()
    assert waiting(second)
    release(old)
    assert fates(first, second) == ["knock_on", "completed"]


def test_a_failed_round_is_remembered_until_it_is_cleared(hr):
    bad = hr.sh("false", makes="s")
    bad.wait()
    hr.sh("true", makes="s").wait()
    note = hr.sh("true", needs="s").wait().exception.note
    assert str(bad.id) in note and "`rerun` or `symbol clear`" in note
    hr("symbol", "clear", "s")
    with pytest.warns(UserWarning, match="no producer"):
        assert hr.sh("true", needs="s").wait().success
    assert "no producer" in hr.refusal("symbol", "clear", "s")


def test_clearing_takes_a_scope_and_leaves_waiting_consumers_alone(hr):
    producer = held(hr, "false", makes="s?scope=global")
    consumer = hr.sh("true", needs="s?scope=global")
    with pytest.raises(headrace.RefusedError):
        hr.instance.clear_symbol("s")
    hr("symbol", "clear", "--scope=global", "s")
    assert waiting(consumer)
    release(producer)
    assert fates(consumer) == ["knock_on"]


def use(kind, value, scheme="string", scope="user"):
    return {"scheme": scheme, "value": value, "type": kind, "scope": scope}


def test_rfc_26_chain(hr):
    first = from_file(hr, [use("inout", "log")], "echo 0 >> log", "--urgency=0")
    rest = [from_file(hr, [use("inout", "log")], f"echo {n} >> log") for n in (1, 2)]
    assert waiting(*rest)
    release(first)
    assert rest[-1].wait().success
    assert (hr.cwd / "log").read_text().split() == ["0", "1", "2"]


def test_rfc_26_wait_for_a_system_job_named_in_words(hr):
    system = held(hr)
    words = hr("job", "id", "--to=words", system.id).stdout.strip()
    job = from_file(hr, [use("in", words, "fluid", "global")])
    assert waiting(job)
    release(system)
    assert job.wait().success


def test_rfc_26_fan_out(hr):
    split = from_file(hr, [use("out", "parts")], "true", "--urgency=0")
    middle = [from_file(hr, [use("in", "parts"), use("out", "sums")]) for _ in range(3)]
    join = from_file(hr, [use("in", "sums")])
    release(split)
    assert join.wait().success
    begun, ended = seq_of(hr, "alloc"), seq_of(hr, "finish")
    for job in middle:
        assert ended[split.id] < begun[job.id] < ended[job.id] < begun[join.id]
