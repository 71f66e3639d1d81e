"""Flux's schemes, and `fluid`."""

import pytest

import headrace

from support.harness import event_names
from support.steps import contexts, fates, held, release, submitted, waiting

SCHEMES = ("afterok", "afterany", "afternotok", "afterexcept", "afterstart", "after")


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4")


def end_in_every_way(hr):
    """Held jobs, each with the schemes that it will meet, and what sets them going."""
    started = {"afterany", "afterstart", "after"}
    cases = {
        held(hr, "true"): started | {"afterok"},
        held(hr, "false"): started | {"afternotok"},
        held(hr, "sleep 999", time_limit=0.1): started | {"afternotok", "afterexcept"},
    }
    never = held(hr)

    def go():
        release(*(job for job in cases if job != never))
        never.cancel()

    cases[never] = {"afterany"}
    return cases, go


@pytest.mark.parametrize("when", ["before", "after", "after a crash"])
def test_a_scheme_judges_alike_whenever_its_job_is_submitted(hr, when):
    cases, go = end_in_every_way(hr)
    if when != "before":
        go()
        hr.instance.wait(cases)
    if when == "after a crash":
        hr.kill_manager()
    jobs = {
        (target, scheme): hr.sh("true", dependencies=f"{scheme}:{target.id}")
        for target in cases
        for scheme in SCHEMES
    }
    if when == "before":
        assert waiting(*jobs.values())
        go()
    for (target, scheme), job in jobs.items():
        info = job.wait()
        assert info.success == (scheme in cases[target]), (scheme, target.why())
        assert info.success or info.exception.type == "dependency"


def test_a_job_that_never_started_meets_no_afternotok(hr):
    a = hr.sh("true")
    b = hr.sh("true", dependencies=f"afternotok:{a.id}")
    c = hr.sh("true", dependencies=f"afternotok:{b.id}")
    d = hr.sh("true", dependencies=f"afterany:{b.id}")
    assert fates(a, b, c, d) == ["completed", "skipped", "skipped", "completed"]
    assert b.info().result == c.info().result == "FAILED"
    assert "alloc" not in event_names(b) + event_names(c)


def test_a_comma_list_waits_for_each_id_in_any_encoding(hr):
    a, b = held(hr), held(hr)
    job = submitted(hr, f"--dependency=afterok:{a.id},{a.id.dec},{b.id.dec}", "true")
    assert len(contexts(job, "dependency-add")) == 2
    release(a)
    job.wait_event("dependency-remove")
    assert job.info().dependencies == (f"after-success={b.id}",)
    release(b)
    assert job.wait().success


def test_a_knock_on_failure_names_the_root_cause(hr):
    root = job = hr.sh("exit 7", name="mesh")
    for _ in range(3):
        job = hr.sh("true", dependencies=f"afterok:{job.id}")
    info = job.wait()
    assert info.root_cause == root.id
    assert f"{root.id} (mesh) exited with code 7" in info.exception.note


def test_a_singleton_waits_for_earlier_jobs_of_its_name_only(hr):
    earlier = held(hr, "false", name="solo")
    first, second = (held(hr, name="solo", dependencies="singleton") for _ in range(2))
    later = held(hr, name="solo")
    assert hr.sh("true", name="other", dependencies="singleton").wait().success
    assert waiting(first, second)
    release(earlier)
    first.wait_event("depend")
    assert waiting(second)
    release(first, second)
    assert fates(first, second) == ["completed"] * 2
    assert later.info().result is None


def test_a_begin_time_that_has_passed_is_met_and_a_distant_one_is_not(hr):
    distant = submitted(hr, "--begin-time=+1h", "true")
    assert hr.sh("true", begin_time=1000).wait().success
    assert waiting(distant)


REFUSALS = {
    "afterokay:1": "known: after, afterany, afterexcept, afternotok, afterok",
    "afterok:12345": "no such job",
    "afterok": "needs a job id",
    "afterok:1?when=any": "takes none",
    ":x": "SCHEME:VALUE",
    "string:s?colour=red": "known: type, scope, when, exit, match",
    "string:s?type=out&when=any": "known: type, scope",
    "string:s?type=both": "in or out or inout",
    "string:s?when": "KEY=VALUE",
    "string:s?when=ok&when=any": "twice",
    "string:s?when=ok&exit=3": "no job can meet both",
    "string:s?exit=256": "0 to 255",
    "string:": "empty",
    "fluid:1?state=running&when=ok": "no outcome",
    "file://host/x": "three slashes",
    "dag:nothing": "no DAG named",
    "singleton": "name",
    "begin-time:soon": "seconds since the epoch",
}


def test_a_bad_dependency_is_refused_with_what_is_known(hr):
    for uri, words in REFUSALS.items():
        with pytest.raises(headrace.HeadraceError, match=words):
            hr.sh("true", dependencies=uri)
    for uri in list(REFUSALS)[:6]:
        assert REFUSALS[uri] in hr.refusal("submit", f"--dependency={uri}", "true")
    assert hr.instance.last() == []
