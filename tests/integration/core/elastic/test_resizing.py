"""Resizes of real processes."""

import json
import os

import pytest

import headrace
from headrace import RefusedError

from support.harness import await_lines, event_names, is_gone

WORKER = "echo $FLUX_TASK_RANK $$; exec sleep 999"


@pytest.fixture
def hr(hr):
    config = '[scheduler]\nresize-interval = "0s"\n'
    return hr.start("--test-size=3", "--test-cores=2", config=config)


def workers(job, count):
    return dict(map(int, line.split()) for line in await_lines(job, count))


def next_event(job, name, number=1):
    events = (event for event in job.events(follow=True) if event.name == name)
    return [next(events) for _ in range(number)][-1]


def test_workers_come_and_go_under_one_id_through_a_restart(hr):
    job = hr.sh(WORKER, ntasks=2, on_resize="tasks")
    workers(job, 2)
    hr("job", "grow", "--wait", job.id, 3)
    pids = workers(job, 5)
    assert sorted(pids) == [0, 1, 2, 3, 4]
    assert (hr.info(job.id)["ncores"], hr.info(job.id)["ntasks"]) == (5, 5)
    hr.kill_manager()
    hr("job", "shrink", "--wait", job.id, 2)
    assert [rank for rank, pid in sorted(pids.items()) if is_gone(pid)] == [3, 4]
    job.grow(1, wait=True)
    assert max(workers(job, 6)) == 5
    assert "never gives up the place of task 0" in hr.refusal("job", "shrink", job.id, 4)
    job.cancel()
    job.wait()
    history = [(held.event, held.ncores) for held in job.resource_history()]
    assert [entry for entry in history if entry[0] in ("alloc", "grow", "shrink")] == [
        *(("alloc", 2), ("grow", 5), ("shrink", 3), ("grow", 4))
    ]
    assert job.resources(at=next_event(job, "grow").timestamp).ncores == 5
    (usage,) = hr.instance.usage()
    assert usage.core_seconds == pytest.approx(job.resources().core_seconds, abs=0.002)
    assert headrace.replay(job.events()).result is headrace.Result.CANCELED
    hr("report", "-o", "report.html")


def test_a_leaving_worker_is_killed_after_the_grace_and_is_no_failure(hr):
    gate = hr.gate()
    script = f'trap "" TERM; echo up; [ $FLUX_TASK_RANK = 0 ] && {gate.wait} || sleep 999'
    job = hr.sh(script, ntasks=2, on_resize="tasks", grace=0.2)
    await_lines(job, 2)
    job.shrink(1, wait=True)
    gate.open()
    assert job.wait().returncode == 0


def test_a_growth_waits_its_turn_and_lapses_with_the_job(hr):
    job, other = hr.sh("sleep 999", ntasks=2), hr.sh("sleep 999", ntasks=4)
    other.wait_event("start")
    job.grow(1)
    assert "grow" in job.why()
    other.cancel()
    job.wait_event("grow")
    hr.sh("sleep 999", ntasks=3).wait_event("start")
    waiter = hr.spawn("job", "grow", "--wait", job.id, 1)
    next_event(job, "grow-request", 2)
    job.cancel()
    assert "lapsed" in waiter.communicate()[1] and waiter.returncode == 1


def test_a_notified_job_keeps_its_cores_until_it_confirms(hr):
    gate = hr.gate()
    script = f"[ $FLUX_TASK_RANK = 0 ] && {gate.wait} && headrace job shrink self --confirm"
    job = hr.sh(f"{script}; sleep 999", nodes=3)
    job.wait_event("start")
    hr("job", "shrink", "--ranks=1", job.id)
    held = hr.json("job", "resources", "--json", job.id)
    assert (held["ranks"], held["activity"]) == ("0-2", "shrinking")
    gate.open()
    job.wait_event("shrink")
    assert job.resources().ranks == "0,2"
    assert hr("run", "-N1", "echo", "{{node.name}}").stdout == "node1\n"


def test_a_restart_takes_the_new_size_and_no_retry(hr):
    script = 'trap "echo saved; exit 9" TERM; echo $FLUX_JOB_SIZE; sleep 999 & wait'
    job = hr.sh(script, ntasks=3, on_resize="restart")
    await_lines(job, 3)
    job.shrink(2, wait=True)
    assert sorted(await_lines(job, 7)) == ["1", "3", "3", "3", "saved", "saved", "saved"]
    assert job.output(attempt=2) == "1\n"


def test_a_malleable_job_shrinks_when_it_loses_a_node(hr):
    job = hr.sh(WORKER, nodes="1-3", malleable=True, on_resize="tasks")
    pids = workers(job, 3)
    hr("resource", "drain", "2")
    os.kill(hr.agent_pid(2), 9)
    job.wait_event("shrink")
    assert job.resources().ranks == "0-1" and not is_gone(pids[1])


def test_a_preempted_job_checkpoints_and_runs_again(hr):
    script = 'trap "echo saved; exit 1" TERM; echo $HEADRACE_ATTEMPT; sleep 999 & wait'
    job = hr.sh(script, nodes=1, cores_per_task=2, ntasks=1, preemptible_after=0, requeue=True)
    doomed = hr.sh("sleep 999", ntasks=4, preemptible_after="0s")
    await_lines(job)
    assert hr.sh("true", ntasks=6, urgency=20).wait().returncode == 0
    assert await_lines(job, 3) == ["1", "saved", "2"]
    assert "made way for" in doomed.why()
    hr("resource", "drain", job.resources().ranks)
    before = job.resources().ranks
    hr("job", "requeue", job.id)
    assert await_lines(job, 5)[3:] == ["saved", "3"]
    assert job.resources().ranks != before


def test_a_malleable_batch_job_follows_its_inner_queue(hr):
    gate = hr.gate()
    script = f"headrace run -N3 echo {{{{node.name}}}} | sort\n{gate.wait}\nheadrace resource info"
    flags = "--output=none", "--malleable", "-N1-3"
    job = hr.instance.job(hr("batch", *flags, input=script).stdout.strip())
    assert await_lines(job, 3) == ["node0", "node1", "node2"]
    history = job.resource_history(follow=True)
    assert next(history).nnodes == 1
    next(held for held in history if held.event == "shrink" and held.nnodes == 1)
    gate.open()
    assert job.wait().returncode == 0
    assert job.output().splitlines()[3].startswith("1 Node")


@pytest.mark.parametrize("first", ["true", "headrace run true"])
def test_a_batch_job_can_use_its_growth_at_once(hr, first):
    script = f"{first}; headrace --parent job grow --wait self 2; headrace run -N3 true"
    job = hr.instance.job(hr("batch", "--output=none", "-N1", "--wrap", script).stdout.strip())
    assert job.wait().returncode == 0, job.output("stderr")


def test_a_shrink_of_a_batch_job_requeues_the_inner_jobs_there(hr):
    inner = "[ {{node.name}} = node0 ] || { touch begun; echo > gate; sleep 999; }"
    script = f"headrace submit --quiet -N1 --cc=1-2 sh -c '{inner}'\nheadrace queue drain"
    gate, flags = hr.gate(), ("--output=none", "-N2", "--grace=2s")
    job = hr.instance.job(hr("batch", *flags, input=script).stdout.strip())
    gate.path.read_text()
    job.shrink(1, wait=True)
    assert job.wait().returncode == 0
    with hr.instance.nested(job) as nest:
        assert [info.returncode for info in nest.wait(nest.last(2))] == [0, 0]


def test_metrics_are_listed(hr):
    job = hr.sh("headrace job metric loss=0.5 epoch=3")
    assert job.wait().returncode == 0
    assert "metric" in event_names(job)
    assert '"loss": 0.5' in json.dumps(hr.info(job.id))
    assert "NAME=NUMBER" in hr.refusal("job", "metric", job.id, "loss=low", status=2)
    with pytest.raises(RefusedError):
        job.grow(1)
