"""Resizes and suspensions race with ends, cancels, each other, lost nodes, swaps and crashes."""

import random
from contextlib import suppress

import pytest

from headrace import replay
from headrace.core.execution.suspension import cores_of
from headrace.core.queue.reasons import Reasons
from headrace.errors import RefusedError
from headrace.model.job.states import INACTIVE, SCHED
from headrace.sched.policies import BUILT_IN

from support.soak import scaled

NODES = 4
SEEDS = scaled(75, 150)
RIGID = [{}, {"ntasks": 3}, {"nodes": 2}, {"cores_per_task": 2}, {"gpus_per_task": 1}]
RIGID += [{"gpus_per_task": 0.4}, {"gpus_per_task": 0.25, "ntasks": 3}]
RANGES = [
    {"ntasks": "1-6"},
    {"nodes": "1-3"},
    {"ntasks": "1-8:2:*"},
    {"ntasks": "2-4", "mem": "1G"},
]
SCRIPTS = [{}, {}, {"epilog": ["e"]}, {"prolog": ["p"], "epilog": ["e"]}]


class Race:
    def __init__(self, make_model, seed, suspends):
        self.random = pick = random.Random(seed)
        self.suspends = suspends
        turns = [{}, {"time-slice": 5}, {"time-slice": 5, "slice-depth": 3}]
        self.model = make_model(
            nodes=NODES,
            cores=2,
            gpus=1,
            memory=4 << 30,
            resources={"pools": {"disk": 3}},
            policy=pick.choice(list(BUILT_IN)),
            node=pick.choice(SCRIPTS),
            scheduler=pick.choice(turns) if suspends else {},
        )
        self.model.lingering = pick.random() < 0.5

    def play(self, turns):
        moves = [self.submit, self.grow, self.shrink, self.task_ends, self.scripts_end] * 3
        moves += [self.confirm, self.confirm, self.cancel, self.requeue, self.swap, self.crash]
        moves += [self.node_changes, self.time_passes, self.time_passes]
        if self.suspends:
            moves += [self.suspend, self.resume, self.submit, self.time_passes] * 3
        for _ in range(turns):
            with suppress(RefusedError):
                self.random.choice(moves)()
            self.random.choice([self.model.settle] * 3 + [self.model.step, self.trickle, int])()

    def submit(self):
        pick, mode = self.random.choice, self.random.choice(["tasks", "notify", "restart"])
        system = dict(pick([{}, {"duration": 500}, {"retry": {"count": 1}}]))
        size, elastic = pick(RIGID), pick([{}, {"on-resize": mode}])
        if self.random.random() < 0.5:
            size, elastic = pick(RANGES), {"on-resize": mode, "malleable": True}
            elastic |= pick([{}, {"weight": 3}, {"reclaimable-after": 20}])
        soon = self.model.now + 50
        system |= pick([{}, {}, {}, {"preemptible-after": 5, "requeue": pick([True, False])}])
        system |= pick([{}] * 5 + [{"timing": {"start-at": soon}}, {"timing": {"kill-at": soon}}])
        if self.suspends and self.random.random() < 0.4:
            system["on-preempt"] = "suspend"
        self.model.submit(system=system | {"elastic": elastic}, urgency=pick([16, 16, 20]), **size)

    def job(self):
        jobs = list(self.model.core.jobs.values())
        if not jobs:
            raise RefusedError("there is none")
        return self.random.choice([job for job in jobs if job.running] or jobs)

    def agent(self):
        agent = self.model.agents[self.random.randrange(NODES)]
        agent.obey()
        return agent

    def grow(self):
        terms = self.random.choice(
            [(), (), (None, True), ("slot/[core;gpu]",), ("slot/[core;gpu=0.5]",)]
        )
        pick = self.random.choice
        count, pools = pick([(1, None), (2, None), (1, {"disk": 1}), (0, {"disk": 2})])
        times = {"seconds": pick([None, 3, 30]), "timeout": pick([None, None, 0, 10])}
        terms = terms if count else ()
        self.model.core.resizing.grow(self.job(), count, "user", *terms, pools=pools, **times)

    def shrink(self):
        if (job := self.job()).running and job.current.pools and self.random.random() < 0.5:
            self.model.core.resizing.shrink_pools(job, {"disk": 1}, "user")
            return
        which = self.random.choice([{"count": 1}, {"count": 2}, {"ranks": [1]}, {"ranks": [2]}])
        confirmed = self.random.random() < 0.3
        self.model.core.resizing.shrink(job, "user", confirmed=confirmed, **which)

    def confirm(self):
        for job in list(self.model.core.running_jobs()):
            with suppress(RefusedError):
                self.model.core.resizing.confirm(job)

    def cancel(self):
        self.model.cancel(self.job().id)

    def requeue(self):
        self.model.core.preemption.requeue(self.job(), "a test")

    def suspend(self):
        self.model.core.controls.suspend(self.job(), "")

    def resume(self):
        self.model.core.controls.resume(self.job())

    def task_ends(self):
        if (agent := self.agent()).running:
            agent.exit(self.random.choice(list(agent.running)), self.random.choice([0, 0, 1]))

    def scripts_end(self):
        for agent in (self.agent(), self.agent(), self.agent()):
            for key in list(agent.scripts):
                agent.end_script(key)

    def swap(self):
        self.model.core.policy.load(self.random.choice(list(BUILT_IN)))

    def crash(self):
        self.model.restart()
        self.model.connect_all()

    def node_changes(self):
        model = self.model
        change = self.random.choice([model.lose, model.connect, model.disconnect, model.new_agent])
        change(self.random.randrange(NODES))

    def time_passes(self):
        self.model.tick(self.random.choice([1, 6, 40]))

    def trickle(self):
        self.model.step()
        self.model.deliver(self.agent().node.whole.rank, 1)

    def heal(self):
        model = self.model
        model.connect_all()
        model.settle()
        for rank in list(model.core.registry.drains):  # it was lost during an epilog
            model.core.registry.undrain(rank)
        model.settle()
        reasons = Reasons(model.core, model.now)
        assert all(reasons.of(job).text for job in model.core.jobs.values() if job.state is SCHED)
        for agent in model.agents.values():
            for key, launch in agent.running.items():
                job = model.core.jobs[launch.job]
                assert agent.node.whole.rank in job.current.on_rank
                assert job.stop_reason or (key in agent.suspended) == bool(job.current.suspension)
        for job in (
            [] if model.core.scheduler.awaited_places() else model.core.suspensions.waiting()
        ):
            running = (other for other in model.core.running_jobs() if not other.current.suspension)
            assert any(cores_of(job) & cores_of(other) for other in running), "it waits for nothing"
        for _ in range(len(model.core.jobs) + 2):
            model.drain()
            model.tick(1000)
        model.drain()
        assert not model.core.jobs, "a job never ended"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_request_is_answered_and_every_job_ends(make_model, seed):
    race = Race(make_model, seed, suspends=seed % 2)
    race.play(80)
    race.heal()
    for job_id in race.model.committed:
        events = race.model.events(job_id)
        assert replay(events).state is INACTIVE
        asked = [
            e.context["request"] for e in events if e.name in ("grow-request", "shrink-request")
        ]
        answers = ("grow", "shrink", "resize-lapse")
        assert asked == sorted(e.context["request"] for e in events if e.name in answers)
