"""Flux's schemes, and `fluid`."""

import pytest

from support.steps import fates, from_file, held, release, waiting

pytestmark = pytest.mark.usefixtures("four_cores")


def test_a_jobspec_file_takes_the_same_schemes(hr):
    a = held(hr)
    objects = [{"scheme": scheme, "value": a.id.dec} for scheme in ("afterok", "afterstart")]
    job = from_file(hr, [*objects, {"scheme": "begin-time", "value": "1000"}])
    handler = from_file(hr, [{"scheme": "afternotok", "value": str(a.id)}])
    assert waiting(job, handler)
    release(a)
    assert fates(job, handler) == ["completed", "skipped"]


def test_fluid_takes_a_state_an_outcome_or_exit_codes(hr):
    gate = hr.gate()
    a = held(hr, f"{gate.wait}; exit 3")
    queries = ["?state=running", "", "?when=any", "?when=notok", "?exit=2-4", "?exit=0,5"]
    beside, *rest = (hr.sh("true", dependencies=f"fluid:{a.id}{query}") for query in queries)
    release(a)
    assert beside.wait().success
    assert waiting(*rest)
    gate.open()
    assert [job.wait().success for job in rest] == [False, True, True, True, False]
