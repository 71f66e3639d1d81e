"""How much, and how often, a job may report."""

import json

import pytest

import headrace
from headrace.protocol.frames import frame
from headrace.server.rpc.quotas import Rates

from support.capped import MIB, nested
from support.harness import await_lines


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def allowed(rates, job=1, kind="memos", size=0):
    for number in range(10**6):
        try:
            rates.spend(job, kind, size)
        except headrace.RefusedError:
            return number
    raise AssertionError("there is no limit")


def test_a_job_has_a_burst_and_then_a_rate():
    rates = Rates(clock := Clock())
    assert (allowed(rates), allowed(rates)) == (10_000, 0)
    assert allowed(rates, kind="metrics") == allowed(rates, job=2) == 10_000
    clock.now += 2
    assert allowed(rates) == 200
    clock.now += 86_400
    assert allowed(rates, size=99 * 1024) == 100


def test_buckets_that_are_full_again_are_forgotten():
    rates = Rates(clock := Clock())
    allowed(rates, job=0)
    for job in range(1, 50_000):
        clock.now += 0.0001
        rates.spend(job, "memos", 0)
    assert len(rates) < 2000
    assert allowed(rates, job=0) == 500


@pytest.fixture
def job(capped):
    job = capped.start().hr.sh(f"echo up; {capped.hr.gate().wait}")
    await_lines(job)
    return job


@pytest.mark.parametrize(
    ("event", "fields", "tokens"),
    [
        ("memo", {"op": "Memo", "memo": {"text": "x" * 19 * 1024}}, 20),
        ("metric", {"op": "Metrics", "values": {f"{n:064}": 1.0 for n in range(100)}}, 7),
        ("exception", {"op": "Raise", "type": "odd", "severity": 5, "note": "x" * 19 * 1024}, 20),
        ("jobspec-update", {"op": "Update", "updates": {"attributes.system.duration": 999}}, 1),
    ],
    ids=["memo", "metric", "exception", "update"],
)
def test_a_flood_is_refused_after_the_burst(capped, job, event, fields, tokens):
    """It comes on many connections, which share a commit and must not each have a burst."""
    raws, replies = [capped.raw() for _ in range(200)], []
    request = frame(json.dumps({"id": job.id, **fields}).encode())
    while not any(replies):
        assert all(raw.write(request) for raw in raws)
        replies += [raw.reply() for raw in raws]
    assert "100 a second after a burst of 10,000" in next(filter(None, replies))["error"]
    assert replies.count({}) >= 10_000 // tokens
    assert sum(entry.name == event for entry in job.events()) == replies.count({})
    capped.hr.instance.submit(["true"], urgency=0).add_memo({"another": "job"})
    job.cancel()
    assert job.wait().result == "CANCELED"


def test_a_memo_may_hold_256_kib_in_all(capped, job):
    capped("job", "memo", job.id, "a=-", input="x" * (256 * 1024 - len('{"a":""}')))
    assert "256 KiB" in capped.refusal("job", "memo", job.id, "b=1")
    assert "256 KiB" in capped.refusal("job", "memo", job.id, "a=-", input="x" * 10 * MIB)
    with pytest.raises(headrace.RefusedError, match="256 KiB"):
        job.add_memo(dict.fromkeys(map(str, range(200_000))))
    job.add_memo({"a": None, "b": 1})
    assert job.info().memo == {"b": 1}


def test_a_memo_may_be_64_levels_deep(capped, job):
    job.add_memo({"a": nested(63)})
    for levels, limit in ((64, "64 levels"), (500, "128 levels")):
        with pytest.raises(headrace.HeadraceError, match=limit):
            job.add_memo({"a": nested(levels)})
    assert "64 levels" in capped.refusal("job", "memo", job.id, "a." * 50_000 + "a=1")
    assert capped.hr.info(job.id)["annotations"]["user"] == {"a": nested(63)}


def test_a_job_may_have_100_metrics(capped, job):
    capped("job", "metric", job.id, *(f"m{n}=1" for n in range(100)))
    assert "100 metrics" in capped.refusal("job", "metric", job.id, "another=1")
    with pytest.raises(headrace.RefusedError, match="100 metrics"):
        job.report_metrics({f"m{n}": 1 for n in range(1_000_000)})
    job.report_metrics({"m0": 2})
    assert job.info().annotations["metrics"]["m0"] == 2
