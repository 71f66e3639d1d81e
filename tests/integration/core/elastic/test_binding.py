import os

import pytest

from support.harness import await_lines


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_binding_follows_the_size(hr):
    job = hr.sh("trap 'echo seen' USR1; echo $$; while :; do sleep 999 & wait; done")
    pid = int(await_lines(job)[0])
    before = os.sched_getaffinity(pid)

    def bound_after_signal(number):
        job.kill(10)  # an agent obeys in turn, so this arrives after the new binding
        await_lines(job, 1 + number)
        return os.sched_getaffinity(pid)

    job.grow(1, same_nodes=True, wait=True)
    assert bound_after_signal(1) > before
    job.shrink(1)
    job.confirm_shrink()
    assert bound_after_signal(2) == before
