"""Named DAGs and the `dag` commands."""

import contextlib
import os
import pty

import pytest

from support.steps import fates, held, release

pytestmark = pytest.mark.usefixtures("four_cores")


def test_cancel_ends_running_and_waiting_jobs_and_no_others(hr):
    outside = held(hr)
    running = hr.sh("sleep 999", dag="d", makes="s")
    consumer, handler = (hr.sh("true", dag="d", needs=s) for s in ("s", "s?when=any"))
    running.wait_event("start")
    assert "timed out" in hr.refusal("dag", "wait", "--timeout=0.1s", "d")
    assert "canceled 3 jobs" in hr("dag", "cancel", "-m", "wrong mesh", "d").stderr
    assert fates(running, consumer, handler) == ["canceled"] * 3
    assert consumer.info().exception.note == "wrong mesh"
    assert hr("dag", "wait", "--quiet", "d", status=1).stderr == ""
    assert outside.info().result is None


def test_wait_draws_a_progress_bar_on_a_terminal(hr):
    hr.sh("false", dag="d").wait()
    last = held(hr, dag="d")
    ours, theirs = pty.openpty()
    waiter = hr.spawn("dag", "wait", "d", stderr=theirs, env=hr.env | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        while b"1/2" not in shown:
            shown += terminal.read(4096)
        release(last)
        with contextlib.suppress(OSError):  # how a pty says that its other end is closed
            while piece := terminal.read(4096):
                shown += piece
    assert waiter.wait() == 1
    assert b"2/2" in shown and b"1 failed" in shown
