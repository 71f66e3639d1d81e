"""`headrace web` in a real browser."""

import contextlib
import http.server
import os
import re
import signal
import threading

import pytest
from playwright.sync_api import expect

from headrace.formats.text import printable

from support.harness import await_lines, kill_and_wait
from support.web import Web

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}<!--\x1b[2J\udcff\u202e"


@pytest.fixture
def web(hr):
    return Web(hr.start("--test-cores=2", "--test-gpus=1"))


@pytest.fixture
def page(browser, web):
    """Fails the test on a script's error, a dialog, a breach of the policy or a foreign request."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(120_000)
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("console", lambda said: "Failed to load" in said.text or trouble.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(web.address) or trouble.append(sent.url))
    yield page
    page.close()
    assert trouble == []


def held(hr, **options):
    return hr.sh("true", urgency="hold", **options)


def address_of(web, job):
    return f"{web.address}jobs/{job.id.f58plain}"


def press(page, label):
    page.get_by_role("link", name=label, exact=True).or_(
        page.get_by_role("button", name=label, exact=True)
    ).click()


def test_a_jobs_page_follows_its_output_metrics_memory_and_end(hr, web, page):
    first, second = hr.gate("first"), hr.gate("second")
    job = hr.sh(f"seq 100; {first.wait}; echo oops >&2; {second.wait}; exit 3")
    await_lines(job, 100)
    page.goto(address_of(web, job))
    expect(page.locator("#why")).to_contain_text("running")
    for loss in (4, 0.25):
        job.report_metrics({"loss": loss})
    first.open()
    expect(page.locator("#lines .stderr")).to_have_text("oops")
    expect(page.locator("#lines .stderr")).to_be_in_viewport()
    expect(page.get_by_role("img", name="loss over time, between 0.25 and 4")).to_be_visible()
    expect(page.get_by_role("img", name="Memory over time")).to_be_visible()
    second.open()
    expect(page.locator("#why")).to_contain_text("exited with code 3")
    expect(page.locator("#events")).to_contain_text("status=768")
    expect(page.locator("#title .button")).to_have_text(["Rerun"])


def test_output_stays_put_while_the_reader_has_scrolled_back(hr, web, page):
    gate = hr.gate()
    await_lines(job := hr.sh(f"seq 200; {gate.wait}; seq 201 300"), 200)
    page.goto(address_of(web, job))
    page.locator("#lines").evaluate("box => box.scrollTop = 0")
    gate.open()
    expect(page.locator("#why")).to_contain_text("completed")
    expect(page.locator("#lines div").first).to_have_text("1")
    page.locator("#lines").press("End")
    expect(page.locator("#lines div").last).to_have_text("300")


def test_each_action_asks_first(hr, web, page):
    hr.instance.set_queues(started=False)
    job = hr.sh("true")
    page.goto(address_of(web, job))
    press(page, "Cancel")
    expect(page.get_by_role("link", name="Go back")).to_be_focused()
    page.keyboard.press("Escape")
    page.wait_for_url(address_of(web, job))
    assert job.info().result is None
    for verb, past, urgency in [("Hold", "Held", 0), ("Release", "Released", 16)]:
        press(page, verb)
        press(page, f"{verb} 1 job")
        expect(page.get_by_role("status")).to_have_text(f"{past} 1 job.")
        assert job.info().urgency == urgency
    press(page, "Cancel")
    press(page, "Cancel 1 job")
    assert job.wait().result == "CANCELED"
    press(page, "Rerun")
    press(page, "Rerun 1 job")
    expect(page.get_by_role("status")).to_have_text("Reran 1 job.")
    (rerun,) = hr.instance.jobs()
    assert rerun.rerun_of == job.id and page.url == address_of(web, rerun)


def test_the_table_works_by_keyboard_and_updates_disturb_nothing(hr, web, page):
    spared, doomed, _ = held(hr, name="sweep"), held(hr, name="sweep"), held(hr, name="other")
    page.goto(web.address + "jobs")
    keys, rows = page.keyboard, page.locator("tbody tr")
    keys.press("/")
    keys.type("swe")
    held(hr, name="other")
    expect(rows).to_have_count(4)
    keys.type("ep\n")
    page.wait_for_url(web.address + "jobs?search=sweep")
    keys.type("jx")
    spared.update(name="sweep2")
    held(hr, name="sweep")
    expect(rows.last).to_contain_text("sweep2")
    expect(page.locator("#count")).to_have_text("3 jobs")
    expect(rows).to_have_count(2)
    expect(rows.first.get_by_role("link")).to_be_focused()
    for _ in range(6):  # past the other row, Hold, Release and Rerun
        keys.press("Tab")
    keys.press("Enter")
    expect(page.get_by_role("link", name="Go back")).to_be_focused()
    keys.press("Tab")
    keys.press("Enter")
    page.wait_for_url(web.address + "jobs?search=sweep")
    assert doomed.wait().result == "CANCELED" and len(hr.instance.jobs()) == 4


def test_going_back_keeps_the_same_jobs_ticked_though_the_rows_have_moved(hr, web, page):
    chosen, _ = held(hr), held(hr)
    page.goto(web.address + "jobs")
    page.get_by_label(f"Choose {chosen.id.f58}").check()
    for count, go_back in enumerate((page.go_back, lambda: press(page, "Go back")), 3):
        press(page, "Cancel")
        page.wait_for_url("**/confirm?*")
        held(hr)
        go_back()
        expect(page.locator("tbody input")).to_have_count(count)
        expect(page.locator("tbody :checked")).to_have_value(chosen.id.f58plain)


def test_the_keys_lead_to_the_search_and_back_to_the_same_row(hr, web, page):
    job, _ = held(hr), held(hr)
    page.goto(web.address)
    page.keyboard.press("/")
    expect(page.get_by_label("Name or id")).to_be_focused()
    page.keyboard.press("Enter")
    page.wait_for_url(web.address + "jobs?")
    page.keyboard.type("jj\n")
    page.wait_for_url(address_of(web, job))
    page.go_back()
    expect(page.get_by_role("link", name=job.id.f58)).to_be_focused()


def test_a_double_click_acts_once_and_back_does_not_ask_again(hr, web, page):
    (job := hr.sh("false")).wait()
    page.goto(address_of(web, job))
    press(page, "Rerun")
    posts = []
    page.route("**/confirm?*", lambda route: posts.append(route))
    page.get_by_role("button").dblclick()
    expect(page.get_by_role("button")).to_be_disabled()
    (post,) = posts
    post.continue_()
    expect(page.get_by_role("status")).to_have_text("Reran 1 job.")
    page.go_back()
    assert page.url == address_of(web, job)


def test_an_action_that_is_refused_or_gets_no_answer_says_so(hr, web, page):
    (job := hr.sh("false")).wait()
    page.goto(f"{web.address}confirm?action=rerun&id={job.id.f58plain}")
    hr("queue", "disable", "--all", "-m", "for repairs")
    press(page, "Rerun 1 job")
    expect(page.get_by_role("alert")).to_contain_text("for repairs")
    hr("queue", "enable", "--all")
    page.reload()
    web.process.terminate()
    web.process.wait()
    press(page, "Rerun 1 job")
    expect(page.get_by_role("alert")).to_contain_text("No answer")


def test_the_timeline_grows_keeps_its_zoom_and_leads_to_jobs(hr, web, page):
    page.goto(web.address + "timeline")
    expect(page.get_by_text("No job has run.")).to_be_visible()
    (first := hr.sh("true", name="first")).wait()
    expect(page.locator("#showing")).to_contain_text("1 job on")
    hr.sh("true").wait()
    expect(page.locator("#showing")).to_contain_text("2 jobs on")
    page.get_by_label("Find jobs").fill("first")
    page.keyboard.press("Enter")
    expect(page.locator("#chosen")).to_contain_text("first")
    page.get_by_label("Zoom in").click()
    hr.sh("false").wait()
    before = page.locator("#showing").inner_text()
    expect(page.locator("#outcomes")).to_contain_text("failed")
    assert page.locator("#showing").inner_text() == before
    page.locator("#chosen a").click()
    page.wait_for_url(address_of(web, first))


def every_view(hr, web, text):
    """The addresses of all views, once a job with this text in every place has failed."""
    options = {"name": text, "dag": printable(text), "makes": "x", "params": {"p": text}}
    job = hr.instance.submit(["sh", "-c", 'echo "$0" >&2; exit 1', text], **options)
    job.wait()
    hr.instance.drain_nodes(0, text)
    hr.instance.set_queues(started=False, reason=text)
    dag = web.ask("dags").text.partition("dag?name=")[2].partition('"')[0]
    views = ["", "jobs", "nodes", "dags", f"dag?name={dag}", f"jobs/{job.id.f58plain}"]
    return [web.address + view for view in (*views, f"confirm?action=rerun&id={job.id.f58plain}")]


def test_job_text_stays_text(hr, web, page):
    for address in every_view(hr, web, HOSTILE):
        assert page.goto(address).status == 200
        expect(page.locator("main")).to_contain_text(printable(HOSTILE)[:44])
        expect(page.locator("main img")).to_have_count(0)
        assert not re.search("[\x1b\u202e]", page.content())


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_every_view_fits_a_narrow_window_in_either_scheme(hr, web, page, scheme, is_dark):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 360, "height": 700})
    for address in (*every_view(hr, web, "long" * 40), web.address + "timeline"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
        ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", ground)[0]) < 128) == is_dark
    page.goto(web.address + "nodes")
    expect(page.get_by_text("long" * 40)).to_be_visible()  # why it is drained


def test_it_carries_on_through_a_managers_restart_and_says_so(hr, web, page):
    held(hr)
    page.goto(web.address + "jobs")
    os.kill(pid := hr.instance.uptime()["pid"], signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("manager does not answer")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("Waiting for the manager")
    finally:
        kill_and_wait(pid)
    expect(page.locator("tbody tr")).to_have_count(1)
    held(hr)
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_role("alert")).to_have_count(0)
    hr("shutdown")
    expect(page.locator("#phase")).to_contain_text("shut down")


def test_it_says_when_its_server_has_gone_or_is_another(hr, web, page):
    page.goto(web.address)
    web.process.terminate()
    web.process.wait()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach")
    Web(hr, f"--port={web.port}")
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")


@contextlib.contextmanager
def other_site(body):
    """A server on another port of loopback. Yields its address and the headers that it is sent."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", seen
        finally:
            server.shutdown()


def test_a_page_on_another_port_learns_nothing_and_causes_nothing(hr, web, browser):
    job = held(hr)
    action = f"{web.address}confirm?action=cancel&id={job.id.f58plain}"
    body = f'<iframe src="{action}"></iframe><form method="post" action="{action}"><button>Go'
    with other_site(body) as (address, seen), contextlib.closing(browser.new_page()) as page:
        page.goto(web.address)
        page.evaluate("address => location = address", address)
        page.wait_for_url(address)
        assert seen and web.token not in str(seen)
        expect(page.frame_locator("iframe").get_by_text("Cancel 1 job")).to_have_count(0)
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("Only this page's own buttons")
    assert job.info().result is None
