"""`headrace top`, through Textual's pilot on a real instance, and once on a real terminal."""

import asyncio
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.client.logs.pages import LogPiece
from headrace.errors import UnreachableError
from headrace.views.gather import detail, overview
from headrace.views.terminal import panels
from headrace.views.terminal.app import Top

from support.harness import await_lines, kill_and_wait


class Viewer:
    def __init__(self, app, pilot, stirred):
        self.app, self.press, self._stirred = app, pilot.press, stirred

    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "\n".join(strip.text for strip in strips)

    async def sees(self, *texts, without=()):
        """Looks again whenever the application has had a message."""
        while True:
            self._stirred.clear()
            screen = self.screen()
            if all(t in screen for t in texts) and not any(t in screen for t in without):
                return screen
            await self._stirred.wait()


def watch(instance, script, size=(140, 40)):
    async def main():
        app, stirred = Top(instance, 0.1), asyncio.Event()
        try:
            async with app.run_test(size=size, message_hook=lambda _: stirred.set()) as pilot:
                await script(Viewer(app, pilot, stirred))
        finally:
            app.feed.stop()
            app.feed.join()

    # Not asyncio.run in this thread, where Playwright may have a loop of its own.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: asyncio.run(asyncio.wait_for(main(), 120))).result()


def test_it_follows_a_job_from_start_to_end(hr):
    hr.start("--test-size=2", "--test-cores=2", "--test-gpus=1")
    gate = hr.gate()

    async def script(viewer):
        await viewer.sees("No jobs here.", "node1", "0/4 cores", "Quit")
        command = f"echo hello; {gate.wait}; echo sorry >&2; exit 3"
        hr.submit("--dag=flow", "--job-name=work", "-g1", "sh", "-c", command)
        await viewer.sees("1 running", "1/4 cores", "1/2 GPUs", "flow", "hello", "has been running")
        gate.open()
        await viewer.sees("0 running", "1/1 1 failed", "exited with code 3", "sorry", "clean")
        await viewer.press("q")
        assert viewer.app.return_code == 0

    watch(hr.instance, script)


def test_the_cursor_stays_with_its_job_and_views_filter(hr):
    hr.sh("false", name="bad").wait()
    hr.sh("true", name="good").wait()

    async def script(viewer):
        await viewer.sees("(good)")
        await viewer.press("down")
        await viewer.sees("(bad)")
        hr.sh("true", name="later").wait()
        await viewer.sees("later", "2 completed", "(bad)")
        await viewer.press("v", "v", "v", "u", "d")
        await viewer.sees("Everyone's jobs: failed", "USER", "(bad)", without=["good", "later"])

    watch(hr.instance, script)


def test_users_text_is_neither_markup_nor_control_codes(hr):
    name = "[/b][red]\x1b[2J\udcff"
    job = hr.sh(r"printf '[/i]\033]0;title\007\377\n'", name=name, dag="[/x]")
    job.add_memo({"annotations": "[/y]"})
    job.wait()

    async def script(viewer):
        screen = await viewer.sees(r"[/b][red]\x1b[2J\xff", r"[/i]\x1b]0;title\x07\xff", "[/x]")
        assert "\x1b" not in screen and "\x07" not in screen

    watch(hr.instance, script)


def test_it_outlives_the_manager_and_shows_trouble_as_a_line(hr, monkeypatch):
    hr.sh("true", name="before").wait()

    def unreachable():
        raise UnreachableError("nobody [/b] answers")

    async def script(viewer):
        await viewer.sees("before")
        kill_and_wait(hr.instance.uptime()["pid"])
        hr.sh("true", name="after")
        await viewer.sees("after", "2 completed")
        with monkeypatch.context() as patch:
            patch.setattr(hr.instance, "stats", unreachable)
            await viewer.sees("nobody [/b] answers; trying again", "after")
        await viewer.sees(without=["trying again"])

    watch(hr.instance, script)


@pytest.mark.parametrize("size", [(80, 24), (20, 5)])
def test_the_list_is_a_bounded_page_on_any_terminal(hr, size):
    hr.submit("--cc=1-400", "--urgency=hold", "true")

    async def script(viewer):
        await viewer.sees("headrace")
        await viewer.press("end", "d", "tab")
        assert viewer.app.query_one("#jobs").row_count == overview.PAGE_JOBS // 3

    watch(hr.instance, script, size)


def test_it_says_that_there_are_more_jobs_and_dags_than_it_shows(hr):
    hr("submit", f"--cc=1-{panels.PANEL_LINES}", "--dag=d{cc}", "--urgency=hold", "true")
    notices = "there are more", "and more, which `dag list` shows"

    async def script(viewer):
        await viewer.sees(f"{panels.PANEL_LINES} shown", "d1", without=notices)
        hr("submit", f"--cc=1-{overview.PAGE_JOBS}", "--dag=last", "--urgency=hold", "true")
        await viewer.sees(*notices)

    watch(hr.instance, script)


def test_only_the_tail_of_output_is_kept(hr):
    job = hr.sh("seq 300000")
    job.wait()
    lines = detail.read_detail(hr.instance, job.id).output
    assert [line.text for line in lines] == [str(n) for n in range(299801, 300001)]


def test_lines_are_joined_by_task_and_read_as_on_a_screen():
    pieces = [(0, b"caf\xc3"), (1, b"10%\r\x1b[32m90%\x1b[0m\r\n"), (0, b"\xa9\nrest")]
    lines = detail.last_lines(LogPiece(str(task), "", data) for task, data in pieces)
    assert [line.text for line in lines] == ["90%", "café", "rest"]


@pytest.mark.parametrize("count", [1, 8, 9, 300, 5000])
def test_any_number_of_nodes_fits_the_panel(count):
    agent = {"host": "node", "ncores": 64, "cores_used": 9, "ngpus": 4, "gpus_used": 4}
    lines = panels.resources([agent] * count, 56).plain.splitlines()
    assert len(lines) <= panels.PANEL_LINES and max(map(len, lines)) <= 56


def test_off_a_terminal_it_says_so(hr):
    assert "needs a terminal" in hr.refusal("top")
    assert "--interval" in hr.refusal("top", "--interval=0", status=2)


def test_on_a_terminal_q_quits(hr):
    await_lines(hr.sh("echo ready"))
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    top = hr.spawn("top", env=hr.env | {"TERM": "xterm"}, **streams)
    os.close(theirs)
    seen = b""
    while b"ready" not in seen:
        seen += os.read(ours, 65536)
    os.write(ours, b"q")
    with contextlib.suppress(OSError):  # how a terminal says that its program has gone
        while more := os.read(ours, 65536):
            seen += more
    os.close(ours)
    assert top.wait() == 0 and b"Traceback" not in seen
