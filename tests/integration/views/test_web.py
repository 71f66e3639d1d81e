"""`headrace web` over plain HTTP. What needs a browser is in tests/system/views."""

import html
import signal
import subprocess
import sys
import time
from urllib.parse import quote

import psutil
import pytest

from support.harness import await_lines
from support.observing import await_condition
from support.web import FROM_THE_PAGE, Web

VIEWS = ("", "jobs", "nodes", "dags", "timeline", "assets/style.css", "assets/live.js")


@pytest.fixture
def web(hr):
    return Web(hr.start("--test-cores=2"))


def held(hr, **options):
    return hr.sh("true", urgency="hold", **options)


def test_every_request_needs_the_token(hr, web):
    job = held(hr, name="s3cret")
    near = web.token[:-1], web.token + "0", "0" * len(web.token), "%C3%A9", ""
    for view in (*VIEWS, f"jobs/{job.id.f58plain}", f"jobs/{job.id.f58plain}/output"):
        allowed = web.ask(view)
        assert allowed.status == 200 and "Set-Cookie" not in allowed.headers
        for path in (f"/{view}", *(f"/{token}/{view}" for token in near)):
            refused = web.ask(path)
            assert refused.status == 403 and web.token not in refused.text
            assert "s3cret" not in refused.text
    action = f"/confirm?action=cancel&id={job.id.f58plain}"
    assert web.ask(action, "POST", FROM_THE_PAGE).status == 403
    assert job.info().result is None


def test_it_listens_on_loopback_and_keeps_the_token_to_itself(hr, web):
    process = psutil.Process(web.process.pid)
    assert [tuple(each.laddr) for each in process.net_connections()] == [("127.0.0.1", web.port)]
    assert web.token not in str([process.cmdline(), process.environ()])
    assert web.token != Web(hr).token
    assert [web.ask(path).status for path in ("", "absent", "jobs/%00")] == [200, 404, 400]
    web.process.send_signal(signal.SIGINT)
    printed, complained = web.process.communicate()
    assert printed == "" and web.token not in complained
    assert len(complained.splitlines()) == 1 and f"ssh -N -L {web.port}:" in complained


def test_any_local_port_is_served_but_no_other_host_name(web):
    for host, status in [("localhost:9000", 200), ("[::1]:1", 200), ("localhost.test:80", 403)]:
        assert web.ask("", headers={"Host": host}).status == status


def test_the_browser_is_told_to_load_leak_and_frame_nothing(web):
    for path in ("", "absent", "/"):
        headers = web.ask(path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


def test_only_a_post_from_the_page_itself_acts(hr, web):
    job = held(hr)
    query = f"action=cancel&id={job.id.f58plain}"
    assert "Cancel 1 job?" in web.ask(f"confirm?{query}").text
    for headers in ({}, {"Sec-Fetch-Site": "same-site"}, {"Sec-Fetch-Site": "cross-site"}):
        assert web.ask(f"confirm?{query}", "POST", headers).status == 403
    assert job.info().result is None
    done = web.act(f"{query}&back=//elsewhere.test/")
    assert done.status == 303 and done.headers["Location"].startswith(web.root)
    assert job.wait().result == "CANCELED"


def test_an_action_leaves_the_jobs_that_it_does_not_suit(hr, web):
    hr.instance.set_queues(started=False)
    waiting, urgent = held(hr), hr.sh("true", urgency=20)
    web.act(f"action=release&id={waiting.id.f58plain}&id={urgent.id.f58plain}")
    assert [job.info().urgency for job in (waiting, urgent)] == [16, 20]
    after = web.ask("jobs", headers={"Sec-Fetch-Dest": "document"})
    assert "Released 1 job. Left 1 job unchanged. This is only for held jobs." in after.text


def test_a_dag_is_rerun_and_canceled_as_a_whole(hr, web):
    gate = hr.gate()
    first = hr.sh(f"test -e seen && {gate.wait}", dag="study", makes="a")
    hr.sh("true", dag="study", needs="a").wait()
    (hr.cwd / "seen").touch()
    page = web.ask(web.ask(f"jobs/{first.id.f58plain}").link("study"))
    assert 'class="dag' in page.text and "exited with code 1" in page.text
    question = web.ask(page.link("Rerun failed"))
    assert "Rerun 2 jobs of the DAG study?" in question.text and len(question.ids()) == 2
    web.act("action=rerun&dag=study")
    question = web.ask("confirm?action=cancel&dag=study")
    assert "Cancel 2 jobs of the DAG study?" in question.text
    assert {*question.ids()} == {job.id.f58plain for job in hr.instance.jobs()}
    web.act("action=cancel&dag=study")
    status = hr.instance.dag("study").wait()
    assert status.canceled and status.canceled + status.knock_on == 2


def test_a_rerun_lists_the_jobs_that_it_would_really_repeat(hr, web):
    first = hr.sh("false", makes="a")
    hr.sh("true", needs="a").wait()
    latest = [job.wait().id.f58plain for job in hr.instance.rerun(first).values()]
    page = web.ask(here := f"jobs/{first.id.f58plain}")
    assert page.link(f"ƒ{latest[0][1:]}") == f"{web.root}jobs/{latest[0]}"  # in its `why`
    question = web.ask(page.link("Rerun"))
    assert sorted(question.ids()) == sorted(latest) and "its latest rerun" in question.text
    done = web.act(f"action=rerun&id={first.id.f58plain}&back={here}")
    shown = hr.instance.job(done.headers["Location"].rpartition("/")[2])
    assert shown.info().rerun_of.f58plain == latest[0]


def test_a_dags_failures_are_grouped_by_cause(hr, web):
    for number in range(25):
        hr.sh(f"echo ValueError: mesh {number} >&2; exit 2", dag="study")
    hr.sh("exit 7", dag="study")
    hr.instance.dag("study").wait()
    page = html.unescape(web.ask("dag?name=study").text)
    assert page.count('<tr id="cause-') == 2 and '"number">25<' in page
    assert "ValueError: mesh <n>" in page and "exited with code 7" in page


def test_a_row_says_why_its_job_waits_or_never_ran(hr, web):
    cause = hr.sh("false", makes="a")
    hr.sh("true", needs="a").wait()
    hr.instance.drain_nodes(0, "fan")
    hr.sh("true")
    hr.sh("true", begin_time=time.time() + 3600)
    page = web.ask("jobs").text
    for info in ("node-drained", "its begin time", f"never ran because of {cause.id.f58}"):
        assert f"{info}</td>" in page


def test_a_sweeps_parameters_and_results_are_in_the_table_and_on_its_pages(hr, web):
    await_lines(job := hr.sh(f"echo; {hr.gate().wait}", params={"rate": "0.5"}))
    job.report_metrics({"loss": 0.25})
    table = web.ask("jobs?state=running")
    assert ">rate=0.5<" in web.ask(table.link("Parameters")).text
    assert ">loss=0.25<" in web.ask(table.link("Metrics")).text
    page = web.ask(f"jobs/{job.id.f58plain}").text
    assert ">loss=0.25<" in page and "loss over time" not in page


def test_an_idle_job_on_several_nodes_is_plotted_against_a_whole_core(hr):
    job = hr.start("--test-size=2").sh(hr.gate().wait, nodes=2)
    await_condition(job.readings)
    assert "between 0.00 and 1.00" in Web(hr).ask(f"jobs/{job.id.f58plain}").text


def test_the_table_filters_sorts_and_pages_by_its_address(hr, web):
    names = [f"n{number * 7 % 120:03}" for number in range(120)]
    ids = [held(hr, name=name).id.f58plain for name in names]
    by_name = [job for _, job in sorted(zip(names, ids, strict=True))]
    pages = [web.ask("jobs?sort=name&state=pending")]
    while following := pages[-1].link("Next"):
        pages.append(web.ask(following))
    assert [job for page in pages for job in page.ids()] == by_name
    assert web.ask(pages[2].link("Previous")).ids() == pages[1].ids()
    assert web.ask(pages[0].link("Last")).ids() == by_name[-50:]
    assert web.ask(pages[1].link("Name")).ids() == by_name[::-1][:50]
    assert web.ask("jobs").ids() == ids[::-1][:50]
    for search, found in [("11", [11, *range(110, 120)]), ("n00*", range(10)), ("n?[", [])]:
        assert web.ask(f"jobs?sort=name&search={search}").ids() == [by_name[n] for n in found]
    assert web.ask(f"jobs?search={ids[3]}").ids() == [ids[3]]
    assert web.ask("jobs?state=running").ids() == []


def test_a_running_job_sorts_by_the_memory_that_it_has_so_far(hr, web):
    (small := hr.sh("true")).wait()
    script = f"kept = b'x' * 2**26; open({str(hr.gate().path)!r})"
    large, waiting = hr.instance.submit([sys.executable, "-c", script]), held(hr)
    await_condition(lambda: any(each.memory > 2**26 for each in large.readings()))
    assert web.ask("jobs?sort=-memory").ids()[0] == large.id.f58plain
    assert {*web.ask("jobs?sort=-memory").ids()[1:]} == {small.id.f58plain, waiting.id.f58plain}


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("jobs?sort=colour", 400, "sort by 'colour'"),
        ("jobs?show=colour", 400, "show 'colour'"),
        ("jobs?state=asleep", 400, "'asleep' is no state"),
        ("jobs?user=no+such+user", 400, "no user 'no such user'"),
        ("jobs?after=!", 400, "is not a job id"),
        (f"jobs?after={2**64 - 1}", 409, "start"),
        ("jobs/f2222222", 404, "No such job"),
        ("dag?name=absent", 409, "absent"),
        ("timeline?last=soon", 400, "'soon'"),
        ("nodes?page=0", 400, "from 1 to 1"),
        ("confirm?action=purge&id=f2", 400, "not an action"),
        ("confirm?action=cancel", 400, "either jobs or a DAG"),
    ],
)
def test_a_bad_address_gets_its_cause(web, path, status, cause):
    answer = web.ask(path)
    assert answer.status == status and cause in html.unescape(answer.text)


def test_output_is_shown_from_a_file_too_and_whole_as_plain_text(hr, web):
    job = hr.sh("seq 300000; echo '<b>'", output="out")
    job.wait()
    page = web.ask(f"jobs/{job.id.f58plain}")
    assert ">300000<" in page.text and ">1000<" not in page.text and "&lt;b&gt;" in page.text
    whole = web.ask(page.link("All of it, as text"))
    assert whole.text == (hr.cwd / "out").read_text()
    assert whole.headers.get_content_type() == "text/plain"
    (hr.cwd / "out").unlink()
    assert "cannot read" in web.ask(f"jobs/{job.id.f58plain}").text


def test_the_overview_has_nodes_gpus_queues_and_dags(hr):
    config = "[queues.quick]\n[queues.slow]\n[policy.jobspec.defaults.system]\nqueue = 'quick'"
    hr.start("--test-size=2", "--test-cores=4", "--test-gpus=2", config=config)
    await_lines(hr.sh(f"echo; {hr.gate().wait}", gpus_per_task=0.5, dag="a/b c"))
    hr.instance.set_queues("slow", started=False, reason="for repairs")
    hr.instance.drain_nodes(1, "fan")
    page = (web := Web(hr)).ask("")
    for shown in ("1/4", "50% in use", "0.5 of 4", "drained", "stopped", "for repairs", "0/1"):
        assert shown in page.text
    assert web.ask(page.link("a/b c")).status == 200
    assert len(web.ask(f"jobs?dag={quote('a/b c')}").ids()) == 1


def test_the_overview_names_a_failing_provider(hr):
    (tools := hr.root / "bin").mkdir()
    for name in ("squeue", "sbatch", "scancel", "scontrol", "sinfo"):
        (tools / name).write_text("#!/bin/sh\necho the controller is down >&2; exit 1")
        (tools / name).chmod(0o755)
    hr.env["PATH"] = f"{tools}:{hr.env['PATH']}"
    providers = "here = {type = 'local'}\nfar = {type = 'slurm', max-nodes = 2, cores = 4}"
    hr.start(config=f"[provider]\nlisten = '127.0.0.1'\n[providers]\n{providers}")
    await_condition(lambda: hr.instance.providers()[1].failing)
    page = (web := Web(hr)).ask("").text
    assert "1 running" in page and "0/2" in page and "the controller is down" in page
    assert '<th class="wide">Provider' in web.ask("nodes").text


def test_an_address_that_lost_its_last_slash_keeps_the_tunnels_port(web):
    answer = web.ask(f"/{web.token}", headers={"Host": "localhost:9000"})
    assert answer.headers["Location"] == f"http://localhost:9000{web.root}"


def test_it_holds_no_connection_to_the_manager_until_a_page_is_opened(hr):
    hr.instance.uptime()
    process = psutil.Process((web := Web(hr)).process.pid)
    assert web.ask("assets/style.css").status == 200
    # Asyncio has one pair of sockets for itself.
    assert len(process.net_connections("unix")) == 2
    assert web.ask("").status == 200
    assert len(process.net_connections("unix")) == 3


def test_a_port_that_cannot_be_had_is_refused(hr, web):
    assert "already in use" in hr.refusal("web", f"--port={web.port}")
    assert "from 0 to 65535" in hr.refusal("web", "--port=65536", status=2)


def test_without_the_extra_it_says_how_to_install_it(hr):
    script = "import sys; sys.modules['uvicorn'] = None; from headrace.cli.main import main; "
    command = [sys.executable, "-c", script + "sys.exit(main(['web']))"]
    done = subprocess.run(command, env=hr.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "headrace: web needs uvicorn; run `pip install 'headrace[web]'`\n"
