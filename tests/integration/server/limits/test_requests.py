"""The size and the shape of one request."""

import json

import pytest

import headrace
from headrace.protocol.frames import HEADER

from support.capped import MIB, nested
from support.model import jobspec


def test_a_request_may_have_64_mib(capped):
    raw, message = capped.start().raw(), b'{"op":"Describe"}'
    assert "pid" in raw.send(message, bytes(64 * MIB - HEADER.size - len(message)))
    raw.write(HEADER.pack(2**32 - 1, 2**32 - 1))
    assert "limit of 64 MiB" in raw.reply()["error"]
    assert raw.socket.recv(1) == b""


def test_the_client_refuses_a_larger_one_itself(capped):
    instance = capped.start().hr.instance
    job = instance.submit(["true"], urgency=0, attributes={"user.data": "x" * 60 * MIB})
    assert job.info().state == "SCHED"
    with pytest.raises(headrace.RefusedError, match="limit of 64 MiB"):
        instance.submit(["true"], attributes={"user.data": "x" * 65 * MIB})


@pytest.mark.parametrize("value", [b"[]", b"{}", b"0", b'"ab"'])
def test_tiny_values_cannot_make_a_request_many_times_its_size(capped, value):
    raw = capped.start().raw()
    values = (value + b",") * (60 * MIB // (len(value) + 1))
    reply = raw.send(b'{"op":"ListJobs","limit":1,"constraint":{"and":[%s0]}}' % values)
    assert "4,000,000 values, or of 1,000,000 lists and mappings" in reply["error"]
    assert raw.ask("CancelJobs", ids=[1] * 3_999_990, note="") == {"count": 0}


def test_brackets_and_commas_in_text_are_not_values(capped):
    text = '[,"\\' * 5_000_000
    assert "first" in capped.start().raw().submit(jobspec(command=["echo", text]))


def test_another_encoding_does_not_hide_values(capped):
    message = json.dumps({"op": "Describe"}).encode("utf-16")
    assert "not JSON in UTF-8" in capped.start().raw().send(message)["error"]


def test_deep_json_is_refused_at_every_depth(capped):
    """Some depths would pass the decoder, and overflow the stack of whatever came next."""
    raw = capped.start().raw()
    job = raw.submit(jobspec())["first"]
    update = b'{"op":"Update","id":%d,"updates":{"attributes.system.bank":%s}}'
    for levels in (127, *range(900, 1010), 500_000):
        reply = raw.send(update % (job, b"[" * levels + b"]" * levels))
        assert "more than 128 levels" in reply["error"]
    assert "more than 128 levels" in raw.send(b"[" * 500_000)["error"]
    reply = raw.ask("Update", id=job, updates={"attributes.system.bank": nested(126)})
    assert "must be a string" in reply["error"]


def test_huge_integers_are_refused(capped):
    raw = capped.start().raw()
    job = raw.submit(jobspec())["first"]
    assert raw.ask("Memo", id=job, memo={"seed": 2**1000 - 1}) == {}
    assert "1,000 bits" in raw.ask("Memo", id=job, memo={"seed": 10**4000})["error"]
    reply = raw.send(b'{"op":"Memo","id":%d,"memo":{"n":%s}}' % (job, b"9" * 50 * MIB))
    assert "malformed request" in reply["error"]
    assert capped.hr.instance.job(job).info().memo == {"seed": 2**1000 - 1}


def test_a_request_may_submit_1000_jobs(capped):
    raw = capped.start().raw()
    assert "first" in raw.submit(jobspec(), jobs=[[0, ["a"], None]] * 1000)
    assert "1,000 jobs" in raw.submit(jobspec(), jobs=[[0, ["a"], None]] * 400_000)["error"]


def test_a_refusal_does_not_repeat_a_huge_value(capped):
    error = capped.start().raw().submit(jobspec(), flags=["x" * 10 * MIB])["error"]
    assert len(error) < 2100 and "is not offered" in error


def test_a_note_may_have_65536_characters(capped):
    raw = capped.start().raw()
    job, long = raw.submit(jobspec())["first"], "x" * 5 * MIB
    for reply in (
        raw.ask("Raise", id=job, type="cancel", severity=0, note=long),
        raw.ask("CancelAll", userid=None, statuses=["active"], note=long),
        raw.ask("CancelJobs", ids=[job], note=long),
        raw.ask("Requeue", id=job, note=long),
    ):
        assert "65,536 characters" in reply["error"]
    assert "4,096" in raw.ask("Raise", id=job, type=long, severity=0, note="")["error"]
    capped("cancel", "-m", "x" * 65_536, job)
    assert capped.hr.instance.job(job).wait().exception.note == "x" * 65_536
