"""Bugs that the simulation found. A seed's run changes with the product, so each has a test."""

import signal
from functools import partial

import pytest

from headrace.core.job import Job

from simulation.audit import reachable
from simulation.fakes.daemon import this_daemon
from simulation.faults import crash_here
from simulation.run import simulate
from simulation.scenario import LOST_AFTER_SECONDS


def test_a_script_is_not_repeated_when_its_end_comes_in_the_step_of_a_greeting(make_model):
    model = make_model(nodes=2, node={"prolog": ["p"], "epilog": ["e"]})
    job, agent = model.start(nodes=2), model.agents[0]
    agent.end_script(job)
    model.connect(0)
    model.deliver(0)
    model.settle()
    assert not agent.scripts
    model.drain()
    assert model.job(job).result == "COMPLETED"


@pytest.mark.parametrize(("code", "attempts"), [(0, 1), (1, 2)])
def test_a_job_ends_when_its_last_node_is_lost_as_a_shrink_takes_it(make_model, code, attempts):
    model = make_model(nodes=2)
    model.lingering = True
    job = model.start(nodes=2, system={"elastic": {"on-resize": "tasks"}, "retry": {"count": 1}})
    model.core.resizing.shrink(model.core.jobs[job], "user", count=1)
    model.agents[0].exit(job, code)
    model.settle()
    model.new_agent(1)
    model.drain()
    assert (model.job(job).result, model.job(job).current.number) == ("COMPLETED", attempts)
    assert model.names(job)[-2:] == ["free", "clean"]


def test_a_prolog_that_a_restart_cuts_off_runs_again_before_any_task(make_model):
    model = make_model(nodes=2, node={"prolog": ["p"]})
    job = model.start(nodes="1-2", system={"elastic": {"on-resize": "restart", "malleable": True}})
    model.new_agent(1)
    model.settle()
    assert not model.running() and model.agents[0].scripts
    model.drain()
    assert (model.job(job).result, model.job(job).current.tries) == ("COMPLETED", 1)


def test_a_job_that_ends_while_nothing_is_scheduled_is_forgotten(make_model):
    model = make_model(nodes=2)
    elastic = {"on-resize": "tasks", "malleable": True}
    job = model.start(nodes="1-2", system={"elastic": elastic, "preemptible-after": 0})
    model.core.scheduling = False
    model.finish(job)
    assert model.job(job).result == "COMPLETED"
    assert not reachable(model.core, Job, model.core.timers)


def test_a_restart_goes_on_when_one_of_the_nodes_that_it_shrinks_on_is_lost(make_model):
    model = make_model(nodes=2, cores=2)
    model.lingering = True
    job = model.start(ntasks=4, system={"elastic": {"on-resize": "restart"}})
    model.core.resizing.shrink(model.core.jobs[job], "user", count=3)
    model.settle()
    model.new_agent(1, cores=2)
    model.settle()
    model.finish(job, 143)
    model.drain()
    assert (model.job(job).result, model.job(job).current.number) == ("COMPLETED", 2)


def test_the_grace_of_a_requeue_does_not_extend_the_time_limit(hr):
    hr.start(config='[node]\nkill-grace = "0.1s"')
    # The job asks for it, so that the requeue comes well within the limit.
    first = "trap '' TERM ALRM; headrace job requeue $FLUX_JOB_ID; exec sleep 9999"
    job = hr.sh(f"[ $HEADRACE_ATTEMPT = 2 ] || {{ {first}; }}", time_limit=10, grace=9999)
    info = job.wait()
    assert (info.result, info.attempt) == ("COMPLETED", 2)


class StopThenKill:
    """Stops the agent in good order, and kills the next as it starts a prefetched job."""

    def __init__(self, cluster):
        self._cluster, self._stopped = cluster, None

    def at_boundary(self, name):
        agent, reached = self._cluster.machines[0].agent, self._cluster.world.reached
        if name != "after a spawn" or reached["agent crashes after a spawn"]:
            return
        if self._stopped is None:
            self._stopped = agent
            agent.signal(signal.SIGTERM)
        elif agent is not self._stopped and reached["prefetched start"]:
            crash_here(name)

    def heal(self):
        pass


def test_an_old_farewell_in_a_spool_does_not_return_a_later_line():
    runs = [simulate(seed, make_faults=StopThenKill).reached for seed in range(20)]
    assert sum(run["agent crashes after a spawn"] for run in runs) >= 2


class SleepAfterHello:
    """An agent's connection breaks before its welcome, and one side sleeps through that."""

    def __init__(self, cluster, sleeper, successor):
        self._cluster, self._sleeper = cluster, sleeper
        self._to_kill, self._done = successor, False

    def at_boundary(self, name):
        cluster, agent = self._cluster, self._cluster.machines[0].agent
        if self._done or this_daemon() is not agent:
            return
        if self._to_kill and cluster.world.reached["process ends"] > 3 and name == "after a send":
            self._to_kill = False
            crash_here(name)
        elif not self._to_kill and name == "after a send":
            self._done = True
            (agent if self._sleeper == "agent" else cluster.manager).stall(3 * LOST_AFTER_SECONDS)
            cluster.world.after(LOST_AFTER_SECONDS, self._cut)

    def _cut(self):
        for connection in list(self._cluster.network.connections.values()):
            if connection.machine.rank == 0:
                self._cluster.world.reached["connection cut"] += 1
                connection.cut()

    def heal(self):
        pass


@pytest.mark.parametrize(
    ("sleeper", "successor"), [("agent", False), ("agent", True), ("manager", False)]
)
def test_only_the_answer_to_the_latest_hello_counts(sleeper, successor):
    faults = partial(SleepAfterHello, sleeper=sleeper, successor=successor)
    runs = [simulate(seed, make_faults=faults).reached for seed in range(10)]
    assert sum(run["connection cut"] for run in runs) >= 5


class NoReplyAndThenShutdown:
    """The manager dies as it answers a submit, and the next is leaving when the repeat comes."""

    def __init__(self, cluster):
        self._cluster = cluster

    def at_boundary(self, name):
        cluster, reached = self._cluster, self._cluster.world.reached
        if name == "before a reply" and not reached["manager crashes before a reply"]:
            crash_here(name)
        if reached["submit repeated"] and cluster.listener and not reached["manager stopped"]:
            reached["manager stopped"] += 1
            cluster.judge.shutdown_asked = True
            cluster.manager.signal(signal.SIGTERM)

    def heal(self):
        pass


def test_the_repeat_of_a_submit_that_was_taken_is_not_refused():
    runs = [simulate(seed, make_faults=NoReplyAndThenShutdown).reached for seed in range(8)]
    assert sum(run["manager stopped"] for run in runs) >= 4
