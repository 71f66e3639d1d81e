"""Named DAGs and the `dag` commands."""

import json

import pytest

import headrace

from support.steps import fates, held, release, submitted, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def study(hr):
    """Two of three simulations fail, and take the last two stages down."""
    hr.sh("true", dag="study", name="prepare", makes="inputs")
    options = {"dag": "study", "name": "simulate", "needs": "inputs", "makes": "runs"}
    runs = [hr.sh(f"echo bad input {n} >&2; exit {n}", **options) for n in range(3)]
    hr.sh("true", dag="study", name="combine", needs="runs", makes="table")
    hr.sh("true", dag="study", name="plot", needs="table")
    return runs


def test_wait_and_status_set_root_causes_apart_from_knock_on_failures(hr):
    _, *bad = study(hr)
    report = hr("dag", "wait", "study", status=1).stderr
    assert report == hr("dag", "status", "study").stdout
    head, title, *causes = report.splitlines()
    assert head == "study: failed, 6 jobs: 2 completed, 2 failed, 2 knock-on"
    assert title == "root causes:"
    for n, (job, line) in enumerate(zip(bad, causes, strict=True), 1):
        assert str(job.id) in line and f"bad input {n}" in line
    facts = hr.json("dag", "status", "--json", "study")
    assert [cause["id"] for cause in facts["root_causes"]] == [job.id for job in bad]
    assert sum(cause["took_down"] for cause in facts["root_causes"]) == 2
    status = hr.instance.dag("study").status()
    assert (status.done, status.success, status.total) == (True, False, 6)


def test_an_unused_handler_is_skipped_and_fails_no_wait(hr):
    work = hr.sh("true", dag="d")
    handler = hr.sh("true", dag="d", dependencies=f"afternotok:{work.id}")
    facts = hr.json("dag", "wait", "--json", "d")
    assert (facts["state"], facts["skipped"], facts["root_causes"]) == ("completed", 1, [])
    assert handler.info().result == "FAILED"


def test_a_dags_symbols_are_private_and_need_a_producer(hr):
    hr.sh("false", makes="s").wait()
    assert "submit its producer first" in hr.refusal("submit", "--dag=a", "--needs=s", "true")
    assert hr.instance.dags() == []
    hr.sh("true", dag="a", makes="s")
    held(hr, dag="b", makes="s")
    assert hr.sh("true", dag="a", needs="s").wait().success


def test_every_producer_in_a_dag_counts_until_it_is_rerun(hr):
    hr.sh("false", dag="d", makes="s")
    hr.sh("true", dag="d", needs="s")
    hr.sh("true", dag="d", makes="s")
    assert fates(hr.sh("true", dag="d", needs="s")) == ["knock_on"]


def test_after_close_the_name_opens_a_new_dag(hr):
    hr.sh("false", dag="d", makes="s").wait()
    hr("dag", "close", "d")
    with pytest.raises(headrace.RefusedError, match="producer"):
        hr.sh("true", dag="d", needs="s")
    held(hr, dag="d")
    listed = hr.json("dag", "list", "--json")["dags"]
    assert [(dag["state"], dag["total"]) for dag in listed] == [("open", 1), ("failed", 1)]
    rows = [line.split()[:2] for line in hr("dag", "list").stdout.splitlines()]
    assert rows == [["NAME", "STATE"], ["d", "open"], ["d", "failed"]]


def test_a_list_that_is_cut_says_so(hr):
    hr.submit("--cc=0-1000", "--dag=d{cc}", "--urgency=hold", "true")
    done = hr("dag", "list", "-n")
    assert len(done.stdout.splitlines()) == 1000 and "cut at 1000 DAGs" in done.stderr.replace(
        ",", ""
    )
    assert hr("dag", "list", "--count=1001").stderr == ""
    for read in (hr.instance.dags, hr.instance.jobs):
        with pytest.warns(UserWarning, match="limit=None lists them all"):
            assert len(read()) == 1000
        assert len(read(limit=None)) == 1001


def test_a_job_waits_for_a_whole_dag_until_it_is_closed(hr):
    hr.sh("true", dag="d").wait()
    done = hr("submit", "--dependency=dag:d", "true")
    assert "dag close d" in done.stderr
    after = hr.instance.job(done.stdout.strip())
    handler = submitted(hr, "--dependency=dag:d?when=notok", "true")
    late = held(hr, "false", dag="d")
    hr.instance.dag("d").close()
    assert waiting(after, handler)
    release(late)
    assert fates(after, handler) == ["knock_on", "completed"]
    assert after.info().root_cause == late.id


@pytest.mark.filterwarnings("ignore:the DAG")
def test_dags_cannot_wait_for_themselves_or_each_other(hr):
    hr.sh("true", dag="a")
    assert "whole of it" in hr.refusal("submit", "--dag=a", "--dependency=dag:a", "true")
    hr.sh("true", dag="b", dependencies="dag:a")
    circular = hr.sh("true", dag="a", dependencies="dag:b")
    assert "waits in turn" in circular.wait().exception.note


def test_the_eventlog_has_the_members_events_between_open_and_close(hr):
    member = hr.sh("true", dag="d")
    hr.instance.wait([member, hr.sh("true")])
    hr.instance.dag("d").close()
    lines = hr("dag", "eventlog", "--format=json", "d").stdout.splitlines()
    names = [event.name for event in member.events()]
    assert [json.loads(line)["name"] for line in lines] == ["dag-open", *names, "dag-close"]
    assert {entry.id for entry in hr.instance.dag("d").events()} == {member.id}


def test_a_graph_links_jobs_through_their_symbols(hr):
    study(hr)
    dag = hr.instance.dag("study")
    dag.wait()
    mermaid, dot = (hr("dag", "graph", *flags, "study").stdout for flags in ([], ["--dot"]))
    assert (mermaid, dot) == (dag.graph(), dag.graph("dot"))
    assert mermaid.startswith("flowchart") and dot.startswith("digraph")
    assert mermaid.count(" --> ") == dot.count(" -> ") == 10
    assert mermaid.count("knock-on") == 2


def test_a_large_graph_draws_like_jobs_as_one(hr):
    hr.submit("--dag=d", "--cc=1-50", "--urgency=hold", "--job-name=sim{cc}", "--makes=s", "true")
    graph = hr.instance.dag("d").graph("dot")
    assert "50 pending" in graph
    assert graph.count(" -> ") == 1


def test_progress_yields_the_counts_until_the_end(hr):
    job = held(hr, dag="d")
    dag = hr.instance.dag("d")
    dag.close()
    progress = dag.progress()
    assert next(progress).pending == 1
    release(job)
    assert list(progress)[-1].completed == 1


def test_every_command_refuses_an_unknown_name(hr):
    for command in ("status", "wait", "cancel", "close", "eventlog", "graph"):
        assert "dag list" in hr.refusal("dag", command, "nothing")


@pytest.mark.parametrize(("count", "is_cut"), [(21, False), (22, False), (23, True)])
def test_a_list_of_root_causes_says_where_the_rest_are(hr, monkeypatch, count, is_cut):
    for module in ("client", "views"):
        monkeypatch.setattr(f"headrace.{module}.dags.CAUSES_LISTED", 22)
    hr("submit", "--dag=many", f"--cc=1-{count}", "false")
    *_, last = lines = hr("dag", "wait", "many", status=1).stderr.splitlines()
    assert sum("exited with code 1" in line for line in lines) == 20
    facts = hr.json("dag", "status", "--json", "many")
    assert len(facts["root_causes"]) == min(count, 22)
    assert facts.get("root_causes_cut", False) == is_cut
    assert ("--count=0 --dag=" if is_cut else "--json") in last
    assert len(hr("jobs", "-a", "--count=0", "--dag=many", "-n").stdout.splitlines()) == count


def from_within(hr, job, *arguments, **options):
    return hr("submit", *arguments, env={"FLUX_JOB_ID": str(job.id)}, **options)


def test_a_job_adds_to_its_closed_dag_and_a_wait_covers_that(hr):
    first = held(hr, dag="g", makes="s")
    hr("dag", "close", "g")
    after = hr.sh("true", dependencies="dag:g")
    assert from_within(hr, first, "--dag=g", "--needs=s", "false").stderr == ""
    release(first)
    assert "2 jobs: 1 completed, 1 failed" in hr("dag", "wait", "g", status=1).stderr
    assert fates(after) == ["knock_on"]


@pytest.mark.parametrize("flags", [[], ["--progress"]])
def test_a_job_is_refused_the_wait_for_its_own_dag_which_stays_open(hr, flags):
    inside = {"FLUX_JOB_ID": str(held(hr, dag="g").id)}
    refusal = hr("dag", "wait", *flags, "g", env=inside, status=1).stderr
    assert "cannot wait for its own DAG" in refusal
    assert hr.instance.dag("g").status().t_closed is None
    hr.sh("true", dag="other")
    hr("dag", "wait", *flags, "other", env=inside)


def test_a_job_cancels_its_own_dag_and_not_a_later_one_of_that_name(hr):
    first = held(hr, dag="g")
    hr("dag", "close", "g")
    later = hr.instance.job(hr("submit", "--dag=g", "--urgency=0", "true").stdout.strip())
    hr("dag", "cancel", "g", env={"FLUX_JOB_ID": str(first.id)})
    assert (first.info().result, later.info().result) == ("CANCELED", None)


def test_a_second_dag_of_a_name_is_announced_and_hides_nothing_of_the_first(hr):
    first = held(hr, dag="g")
    hr("dag", "close", "g")
    assert "the earlier one is now g#1" in hr("submit", "--dag=g", "true").stderr
    late = hr.instance.job(from_within(hr, first, "--dag=g", "false").stdout.strip())
    assert "closed to all but its own jobs" in hr.refusal("submit", "--dag=g#1", "true")
    handler = hr.sh("true", dependencies="dag:g#1?when=notok")
    release(first)
    hr("dag", "wait", "g")
    assert str(late.id) in hr("dag", "wait", "g#1", status=1).stderr
    assert fates(handler) == ["completed"]
    assert {job.id for job in hr.instance.jobs(states="inactive", dag="g#1")} == {first.id, late.id}
    assert [dag["number"] for dag in hr.json("dag", "list", "--json")["dags"]] == [2, 1]
    assert "dag list" in hr.refusal("dag", "status", "g#3")


def test_a_dag_keeps_its_number_when_an_earlier_one_is_purged(hr):
    for _ in range(2):
        job = hr.sh("true", dag="g")
        hr.instance.dag("g").wait()
    hr.instance.purge(num_limit=1)
    assert [each.id for each in hr.instance.jobs(states="inactive", dag="g#2")] == [job.id]


def test_a_name_may_itself_end_in_a_number(hr):
    hr.sh("false", dag="run#1")
    hr.sh("true", dag="run")
    assert not hr.instance.dag("run#1").wait().success


def test_a_job_of_another_dag_is_an_outsider(hr):
    hr.sh("true", dag="g")
    hr.instance.dag("g").wait()
    from_within(hr, held(hr, dag="other"), "--dag=g", "true")
    assert hr.instance.dag("g").status().number == 2


def test_a_canceled_job_cannot_keep_its_dag_going(make_model):
    model = make_model()
    job = model.face.jobs[model.start(system={"dag": "g"})]
    model.close_dag("g")
    model.cancel(job.id)
    with pytest.raises(headrace.RefusedError, match="canceled"):
        model.face.workflows.admission(job.userid, True, job).check([job.template])
