"""Dependencies by symbol, and what a symbol remembers."""

import pytest

from support.steps import fates, held, release, submitted, waiting

pytestmark = [pytest.mark.usefixtures("four_cores"), pytest.mark.filterwarnings("error")]


def test_producers_run_side_by_side_and_a_consumer_waits_for_all(hr):
    slow = submitted(hr, "--makes=runs", "--urgency=hold", "true")
    quick = submitted(hr, "--dependency=symbol:runs?type=out", "true")
    consumer = submitted(hr, "--needs=runs", "true")
    later = held(hr, makes="runs")
    assert quick.wait().success
    assert waiting(consumer)
    release(slow)
    assert consumer.wait().success
    assert later.info().result is None


def test_a_file_is_a_symbol_that_its_producer_must_leave_behind(hr):
    producer = held(hr, "echo made > 'a b'", makes=f"file://{hr.cwd}/a%20b")
    consumer = hr.sh("cat 'a b'", dependencies=f"file://{hr.cwd}/./a b")
    forgetful = hr.sh("true", makes="file:missing")
    let_down = hr.sh("true", needs=f"file://{hr.cwd}/missing")
    assert fates(forgetful, let_down) == ["failed", "knock_on"]
    assert f"{hr.cwd}/missing" in forgetful.info().exception.note
    assert waiting(consumer)
    release(producer)
    assert consumer.wait().success
    assert consumer.output() == "made\n"
