"""`connect`, `start`, and what an `Instance` does with many jobs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace
from headrace import Jobspec, Result, State

from support.harness import is_gone


def test_every_public_name_exists_and_no_other():
    assert all(getattr(headrace, name) for name in headrace.__all__)
    assert not hasattr(headrace, "Nosuch")


def test_connect_finds_the_instance_of_the_commands(hr):
    shown = hr.submit("echo", "hi")
    with headrace.connect() as default, headrace.connect(default.uri) as by_uri:
        assert default.job(shown).wait().result is Result.COMPLETED
        assert by_uri.job(shown).output() == "hi\n"
        manager = default.uptime()["pid"]
    assert not is_gone(manager)


def test_a_uri_at_which_nothing_listens_is_unreachable(hr):
    hr.state.mkdir()  # beside the socket, as the link to a crashed manager's state would be
    with pytest.raises(headrace.UnreachableError):
        headrace.connect(f"local://{hr.root}/absent")


def test_a_private_instance_goes_with_its_block(hr):
    with headrace.start(test_size=2, test_cores=3, test_gpus=1) as instance:
        info = instance.submit(["true"], nodes=2, gpus_per_node=1).wait()
        instance.submit(["sleep", "999"]).wait_event("start")
        uptime = instance.uptime()
    assert (info.nodelist, info.ncores) == ("node[0-1]", 6)
    assert is_gone(uptime["pid"])
    assert not os.path.exists(uptime["state_dir"])


def test_a_named_state_is_kept_and_has_one_manager(hr):
    with headrace.start(hr.state) as instance:
        job_id = instance.submit(["true"]).wait().id
        with pytest.raises(headrace.StateError, match="already running"):
            headrace.start(hr.state)
    assert hr.instance.job(job_id).info().success


def test_an_ensemble(hr):
    instance = hr.instance
    jobs = instance.submit_many(
        Jobspec.from_command(["sh", "-c", f"exit {n % 3}"]) for n in range(30)
    )
    assert [info.returncode for info in instance.wait(jobs)] == [0, 1, 2] * 10
    assert sorted(job.id for job in jobs) == [job.id for job in jobs]
    assert len(instance.jobs(results=["failed"])) == 20
    assert len(instance.jobs(results=[Result.COMPLETED], limit=4)) == 4
    assert len(instance.jobs(states=[State.INACTIVE], name="sh")) == 30
    assert instance.jobs() == instance.submit_many([]) == instance.wait([]) == []
    assert instance.last(2) == [jobs[-1], jobs[-2]]


def test_a_refusal_in_an_ensemble_says_which_jobs_were_taken(hr):
    sizes = [1] * 2500 + [10**6, 1]
    with pytest.raises(headrace.RefusedError) as raised:
        hr.instance.submit_many(
            (Jobspec.from_command(["true"], ntasks=n) for n in sizes), urgency=0
        )
    assert list(raised.value.submitted) == [job.id for job in reversed(hr.instance.last(None))]


def test_as_completed_yields_jobs_as_they_end(hr):
    held, quick = hr.sh("true", urgency="hold"), hr.sh("true")
    ends = hr.instance.as_completed([held, quick.id])
    assert next(ends).id == quick.id
    assert hr.instance.cancel_all(states=["pending"], note="enough") == 1
    assert [info.exception.note for info in ends] == ["enough"]


def test_a_timeout_leaves_the_instance_usable(hr):
    instance, job = hr.instance, hr.sh("true", urgency="hold", waitable=True)
    for wait in (
        job.wait,
        instance.drain,
        instance.reap,
        lambda timeout: instance.wait([job], timeout),
        lambda timeout: job.wait_event("start", timeout=timeout),
        lambda timeout: list(instance.journal(follow=True, timeout=timeout)),
    ):
        with pytest.raises(TimeoutError):
            wait(timeout=0.05)
    job.set_urgency("default")
    assert instance.reap().id == job.id


def test_a_timeout_of_0_returns_a_job_that_has_ended(hr):
    info = hr.sh("true").wait()
    assert hr.instance.job(info.id).wait(timeout=0) == info
    assert hr.instance.wait([info.id], timeout=0) == [info]


def test_threads_share_an_instance(hr):
    instance = hr.instance

    def echo(number):
        job = instance.submit(["echo", str(number)])
        job.wait()
        return int(job.output())

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(echo, range(60))) == [*range(60)]


def test_replaying_the_journal_gives_each_jobs_state(hr):
    jobs = [hr.sh("exit 2"), hr.sh("true", urgency="hold"), hr.sh("sleep 999", time_limit=0.1)]
    hr.instance.wait([jobs[0], jobs[2]])
    entries = list(hr.instance.journal())
    assert list(hr.instance.journal(after=entries[4].seq)) == entries[5:]
    for info in (job.info() for job in jobs):
        folded = headrace.replay(entry.event for entry in entries if entry.id == info.id)
        for name in ("state", "result", "returncode", "exception", "t_run", "t_inactive"):
            assert getattr(folded, name) == getattr(info, name), name
