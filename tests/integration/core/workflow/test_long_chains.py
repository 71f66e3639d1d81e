"""Chains long enough to show recursion, or work that is repeated after a restart."""

from collections import Counter

import pytest

from headrace import Jobspec

from support.harness import kill_and_wait
from support.soak import scaled
from support.steps import held, release

pytestmark = pytest.mark.usefixtures("four_cores")


def count_events(hr, name):
    return Counter(entry.id for entry in hr.instance.journal() if entry.event.name == name)


def test_a_cancel_runs_down_a_long_chain_while_the_manager_answers(hr):
    head = held(hr, updates="chain")
    link = Jobspec.from_command(["true"], updates="chain")
    chain = hr.instance.submit_many([link] * scaled(20_000, 100_000))
    head.cancel()
    chain[0].wait()
    assert chain[-1].info().result is None
    assert chain[-1].wait().root_cause == head.id
    assert hr.instance.jobs() == []
    assert count_events(hr, "exception") == Counter(job.id for job in [head, *chain])


@pytest.mark.timeout(60)
def test_why_answers_for_the_end_of_a_long_chain(hr):
    hr.instance.submit(["true"]).wait()  # so that there is a runtime to estimate from
    held(hr, updates="chain")
    chain = hr.instance.submit_many([Jobspec.from_command(["true"], updates="chain")] * 30_000)
    assert "30000 producers of chain" in chain[-1].why()


def test_a_crash_does_not_stop_or_repeat_a_failure_on_its_way_down(hr):
    head = held(hr, updates="chain")
    chain = hr.instance.submit_many([Jobspec.from_command(["true"], updates="chain")] * 5000)
    manager = hr.instance.uptime()["pid"]
    head.cancel()
    chain[0].wait()
    kill_and_wait(manager)
    assert chain[-1].wait().root_cause == head.id
    assert count_events(hr, "exception") == Counter(job.id for job in [head, *chain])


def test_a_chain_runs_once_and_in_order_after_two_restarts(hr):
    head, length = held(hr, updates="chain"), scaled(200, 1000)
    ids = hr.submit(f"--cc=1-{length}", "--updates=chain", "sh", "-c", "echo {cc} >> log").split()
    chain = list(map(hr.instance.job, ids))
    hr.kill_manager()
    hr.kill_manager()
    release(head)
    assert chain[-1].wait().success
    assert (hr.cwd / "log").read_text().split() == [str(n) for n in range(1, length + 1)]
    for name in ("dependency-add", "dependency-remove"):
        assert count_events(hr, name) == Counter(job.id for job in [head, *chain])
