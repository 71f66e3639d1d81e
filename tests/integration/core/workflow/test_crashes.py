"""Workflows with the manager killed in their midst."""

import pytest

from support.harness import await_lines, wait_for_exit
from support.steps import contexts, fates, held, once_each, release, waiting

pytestmark = pytest.mark.usefixtures("four_cores")


def test_every_kind_of_wait_carries_on(hr):
    first = held(hr, name="first", makes=["s", "file:/"])
    member = held(hr, dag="d")
    hr.instance.dag("d").close()
    uris = [f"{scheme}:{first.id}" for scheme in ("afterok", "afterany", "afterstart", "fluid")]
    uris += ["string:s", "string:s?match=any", "string:s?type=inout", "file:///", "dag:d"]
    jobs = [hr.sh("true", name="first", dependencies=uri) for uri in [*uris, "singleton"]]
    distant = hr.sh("true", begin_time=4e9)
    hr.kill_manager()
    assert waiting(*jobs)
    release(first, member)
    for job in jobs:
        assert job.wait().success
        assert once_each(job, "dependency-add", "dependency-remove", "alloc")
    assert waiting(distant)


def test_an_emitted_symbol_stays_delivered(hr):
    gate = hr.gate()
    server = hr.sh(f"echo ready; {gate.wait}; false", makes="up", on_output="ready=emit:up")
    server.wait_event("emit")
    hr.kill_manager()
    assert hr.sh("true", needs="up").wait().success
    gate.open()
    assert fates(server, hr.sh("true", needs="up")) == ["failed", "completed"]
    assert once_each(server, "emit")


@pytest.mark.parametrize(
    ("action", "expected"),
    [("emit:s", ("completed", 1)), ("fail", ("failed", 1)), ("retry", ("completed", 2))],
)
def test_a_line_printed_while_no_manager_runs_is_acted_on(hr, action, expected):
    gate = hr.gate()
    script = f"[ $HEADRACE_ATTEMPT = 2 ] || {{ echo $$; {gate.wait}; echo word; }}"
    job = hr.sh(script, makes="s", on_output=f"word={action}", retries=1)
    (pid,) = await_lines(job)
    hr.kill_manager()
    gate.open()
    wait_for_exit(int(pid))
    info = job.wait()
    assert (info.fate, info.attempt) == expected
    assert len(contexts(job, "emit")) == (action == "emit:s")


def test_a_dag_wait_and_a_rerun_outlast_the_manager(hr):
    gate = hr.gate()
    hr.sh(f"test -e ok && {gate.wait}", dag="d", makes="s")
    hr.sh("true", dag="d", needs="s").wait()
    hr.kill_manager()
    assert hr.instance.dag("d").status().knock_on == 1
    (hr.cwd / "ok").touch()
    producer, _ = hr.instance.rerun_failed(dag="d").values()
    waiter = hr.spawn("dag", "wait", "d")
    producer.wait_event("start")
    hr.kill_manager()
    gate.open()
    assert waiter.wait() == 0
    assert hr.instance.dag("d").status().total == 2
    assert hr.instance.rerun_failed() == {}
