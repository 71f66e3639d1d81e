"""The `flux` module, where no client's workflow reaches."""

import errno
import threading
from concurrent.futures import as_completed

import pytest

from headrace.compat.flux.api.constants import BY_NAME
from headrace.compat.flux.api.executor import FluxExecutor
from headrace.compat.flux.api.future import JobException
from headrace.compat.flux.api.handle import Flux
from headrace.compat.flux.api.jobs import cancel, cancel_async, submit
from headrace.compat.flux.api.jobspec import JobspecV1
from headrace.compat.flux.api.listing import JobList, job_list
from headrace.compat.flux.api.resources import ResourceSet, resource_list


def sh(script, **options):
    return JobspecV1.from_command(["sh", "-c", script], **options)


@pytest.mark.parametrize(
    "code",
    [
        "flux.kvs",
        "import flux.kvs",
        "from flux.job import JournalConsumer",
        "flux.job.JobspecV1.from_nothing",
        "flux.job.JobspecV1.from_command(['true']).outptu",
        "flux.job.JobspecV1.from_command(['true'], broker_opts=[1])",
        "flux.Flux('ssh://elsewhere/run/local')",
        "flux.Flux().event_subscribe",
        "flux.Flux().attr_get('tbon.topo')",
        "flux.Flux().rpc('kvs.lookup').get()",
    ],
)
def test_anything_else_says_that_it_is_not_offered(shell, code):
    assert "is not offered" in shell.python(f"try: {code}\nexcept Exception as e: print(e)")


def test_each_future_gets_its_exit_code_or_exception(hr):
    with FluxExecutor(handle_args=(hr.instance.uri.encode(),)) as executor:
        codes = {executor.submit(sh(f"exit {code}")): code for code in range(40)}
        killed = executor.submit(sh("kill -9 $$"))
        late = executor.submit(sh("sleep infinity", duration="0.1s"))
        assert {future: future.result() for future in as_completed(codes)} == codes
    assert killed.result(0) == 128 + 9
    assert isinstance(late.exception(0), JobException) and late.exception().type == "timeout"
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(sh("true"))


def test_a_refusal_goes_to_the_future(hr):
    (jobspec := sh("true")).setattr_shell_option("pmi", "cray-pals")
    with FluxExecutor() as executor:
        refused, unknown = executor.submit(jobspec), executor.attach(12345)
    with pytest.raises(Exception, match="cray-pals"):
        refused.jobid()
    assert refused.exception(0) and unknown.exception(0).errno == errno.ENOENT


def test_callbacks_see_events_once_whether_past_or_to_come(hr):
    gate, seen, started = hr.gate(), [], threading.Event()
    with FluxExecutor() as executor:
        future = executor.submit(sh(gate.wait))
        future.add_event_callback("start", lambda *_: 1 / 0)  # must not stop the others
        future.add_event_callback("start", lambda *_: started.set())
        started.wait()
        for name in ("start", "finish"):
            future.add_event_callback(name, lambda _, event: seen.append(event.name))
        future.add_done_callback(lambda done: seen.append(done.result()))
        assert not future.cancel()
        gate.open()
    assert seen == ["start", "finish", 0]
    with FluxExecutor() as executor:
        assert executor.attach(future.jobid()).result(0) == 0


def test_a_future_outlasts_the_manager(hr):
    gate = hr.gate()
    with FluxExecutor() as executor:
        future = executor.submit(sh(f"{gate.wait}; exit 5"))
        hr.instance.job(future.jobid()).wait_event("start")
        hr.kill_manager()
        gate.open()
    assert future.result(0) == 5


def test_a_future_fails_when_its_instance_is_gone(hr):
    with FluxExecutor(handle_args=(hr.instance.uri,)) as executor:
        held = executor.submit(sh("true"), urgency=0)
        hr("shutdown")
    assert isinstance(held.exception(0), ConnectionError)


def test_listing_and_cancelling(hr):
    handle = Flux()
    ended, held = submit(handle, sh("exit 3").dumps()), submit(handle, sh("true"), urgency=0)
    hr.instance.job(ended).wait()
    active = job_list(handle, attrs=["state"], states=BY_NAME["FLUX_JOB_STATE_ACTIVE"])
    assert active.get() == {"jobs": [{"id": held, "state": 8}]}
    failed = job_list(handle, attrs=[], results=BY_NAME["FLUX_JOB_RESULT_FAILED"])
    assert failed.get() == {"jobs": [{"id": ended}]}
    listed = JobList(handle, ids=[ended, held, 12345])
    assert [(job.status_abbrev, job.returncode) for job in listed.jobs()] == [("F", 3), ("S", "")]
    assert len(listed.errors) == 1
    cancel_async(handle, held, "enough")
    assert hr.instance.job(held).wait().exception.note == "enough"
    with pytest.raises(FileNotFoundError):
        cancel(handle, 12345)


def test_resources_and_queues(hr):
    config = "[queues.short]\n[policy.jobspec.defaults.system]\nqueue = 'short'\n"
    hr.start("--test-size=3", "--test-cores=4", config=config)
    hr.instance.drain_nodes("2")
    handle = Flux()
    hr.instance.job(submit(handle, sh("sleep infinity"))).wait_event("start")
    found = resource_list(handle).get()
    sets = found.all, found.up, found.down, found.free, found.allocated
    assert [(s.nnodes, s.ncores) for s in sets] == [(3, 12), (2, 8), (1, 4), (2, 7), (1, 1)]
    assert (str(found.free.nodelist), str(found["down"].ranks)) == ("node[0-1]", "2")
    assert ResourceSet(found.free.encode()) == found.free != found.up
    assert list(handle.rpc("config.get").get()["queues"]) == ["short"]
