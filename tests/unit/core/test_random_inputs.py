"""Any sequence of requests, reports and faults keeps the invariants, and every job then ends."""

import sys
from contextlib import suppress
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from headrace import replay
from headrace.core.queue.reasons import Reasons
from headrace.errors import RefusedError
from headrace.model.job.states import INACTIVE, RUN, SCHED, Result
from headrace.model.job.urgency import DEFAULT, EXPEDITE, HOLD
from headrace.model.jobspec.updates import DURATION_PATH, NAME_PATH
from headrace.sched.policies import BUILT_IN

from support.model import Model
from support.soak import scaled

NODES = 3
SIZES = [
    {},
    {"nodes": 2, "ntasks": 2},
    {"ntasks": 3},
    {"ntasks": "1-4"},
    {"cores_per_task": 2},
    {"gpus_per_task": 1},
    {"gpus_per_task": 0.5},
    {"gpu_mem": "3G", "ntasks": "1-3"},
    {"nodes": 1},
    {"nodes": "2-3"},
    {"ntasks": 6},
    {"mem": "3G", "ntasks": 2},
    {"resources": {"licence": 1}},
    {"shape": "slot/socket=2/core"},
    {"shape": "[node/slot{task}/core;slot=2{other}/[core;gpu]]"},
]
RETRIES = [
    {},
    {"duration": 8},
    {"duration": 100, "constraints": {"ranks": ["1-2"]}},
    {"retry": {"count": 1}},
    {"retry": {"count": 1}, "alternatives": [{"constraints": {"ranks": ["0"]}, "duration": 20}]},
    {"retry": {"count": 2, "delay": 5}},
    {"retry": {"count": 2, "codes": "2"}},
]

sizes = st.sampled_from(SIZES)
retries = st.sampled_from(RETRIES)
policies = st.sampled_from(list(BUILT_IN))
ranks = st.integers(0, NODES - 1)
picks = st.integers(0, 11)
urgencies = st.sampled_from([DEFAULT, HOLD, 1, 20, EXPEDITE])
# How far an input gets before the next one: memory, the disk, or the agents and back.
reaches = st.sampled_from(["settle", "step", "memory"])
with_jobs = precondition(lambda self: self.model.core.jobs)


def place(job):
    return -job.priority, job.id


class Instance(RuleBasedStateMachine):
    model = None

    @initialize(
        depth=st.sampled_from([1, 2, 32]),
        policy=policies,
        scripts=st.sampled_from([{}, {"epilog": ["e"]}, {"prolog": ["p"], "epilog": ["e"]}]),
        jobs=st.lists(st.tuples(sizes, retries)),
    )
    def begin(self, depth, policy, scripts, jobs):
        self.directory = TemporaryDirectory()
        self.model = Model(
            self.directory.name,
            NODES,
            cores=2,
            gpus=1,
            memory=4 << 30,
            sockets=(1, 1),
            queue_depth=depth,
            policy=policy,
            node=scripts,
            resources={"pools": {"licence": 1}, "gpu-memory": "8G"},
        )
        for size, retry in jobs:
            with suppress(RefusedError):
                self.model.submit(system=retry, **size)

    @rule(policy=policies, reach=reaches)
    def swap_policy(self, policy, reach):
        self.model.core.policy.load(policy)
        self.carry(reach)

    @rule(rank=ranks, drain=st.booleans(), reach=reaches)
    def drain_changes(self, rank, drain, reach):
        registry = self.model.core.registry
        registry.drain(rank, "a test") if drain else registry.undrain(rank)
        self.carry(reach)

    @rule(reason=st.sampled_from([None, None, "a test"]), reach=reaches)
    def queue_stops_or_starts(self, reason, reach):
        self.model.core.stop_queues([""], reason)
        self.carry(reach)

    @rule(rank=ranks, code=st.sampled_from([0, 0, 0, 1]), reach=reaches)
    def scripts_end(self, rank, code, reach):
        agent = self.model.agents[rank]
        agent.obey()
        for job_id in list(agent.scripts):
            agent.end_script(job_id, code)
        self.carry(reach)

    @rule(size=sizes, retry=retries, copies=st.integers(1, 3), urgency=urgencies, reach=reaches)
    def submit(self, size, retry, copies, urgency, reach):
        with suppress(RefusedError):
            self.model.submit_many(copies, urgency, system=retry, **size)
        self.carry(reach)

    @with_jobs
    @rule(pick=picks, reach=reaches)
    def cancel(self, pick, reach):
        self.model.cancel(self.active(pick))
        self.carry(reach)

    @with_jobs
    @rule(pick=picks, kind=st.sampled_from(["timeout", "x"]), severity=st.integers(0, 2))
    def raise_exception(self, pick, kind, severity):
        self.model.raise_exception(self.active(pick), kind, severity)

    @with_jobs
    @rule(pick=picks, urgency=urgencies, reach=reaches)
    def set_urgency(self, pick, urgency, reach):
        with suppress(RefusedError):
            self.model.set_urgency(self.active(pick), urgency)
        self.carry(reach)

    @with_jobs
    @rule(
        pick=picks,
        updates=st.sampled_from([*({DURATION_PATH: s} for s in (0, 5, 500)), {NAME_PATH: "new"}]),
        reach=reaches,
    )
    def update(self, pick, updates, reach):
        with suppress(RefusedError):
            self.model.update(self.active(pick), updates)
        self.carry(reach)

    @rule(rank=ranks, pick=picks, how=st.sampled_from([0, 1, 2, "timeout", "exec"]), reach=reaches)
    def task_ends(self, rank, pick, how, reach):
        agent = self.model.agents[rank]
        agent.obey()
        if running := list(agent.running):
            end = agent.fail if isinstance(how, str) else agent.exit
            end(running[pick % len(running)], how)
        self.carry(reach)

    @rule(rank=ranks, limit=st.integers(0, 3))
    def some_messages_arrive(self, rank, limit):
        self.model.agents[rank].obey()
        self.model.deliver(rank, limit)

    @rule(rank=ranks, pick=picks)
    def repeat_a_report(self, rank, pick):
        agent = self.model.agents[rank]
        if agent.sent:
            self.check_step()
            self.model.core.nodes.report(rank, agent.reports[pick % agent.sent])
            assert not self.model.step().jobs

    @rule(rank=ranks, what=st.sampled_from(["connect", "disconnect", "lose"]), reach=reaches)
    def link_changes(self, rank, what, reach):
        getattr(self.model, what)(rank)
        self.carry(reach)

    @rule(rank=ranks, cores=st.sampled_from([2, 1, 3]), reach=reaches)
    def new_incarnation(self, rank, cores, reach):
        self.model.new_agent(rank, cores)
        self.carry(reach)

    @rule(commit=st.booleans(), returning=st.permutations(range(NODES)), missing=st.integers(0, 1))
    def restart(self, commit, returning, missing):
        if commit:
            self.check_step()
        self.model.restart()
        for rank in returning[missing:]:
            self.model.connect(rank)

    @rule(seconds=st.sampled_from([0.001, 10, -10, -1000]), reach=reaches)
    def clock_moves(self, seconds, reach):
        self.model.tick(seconds)
        self.carry(reach)

    def active(self, pick):
        ids = list(self.model.core.jobs)
        return ids[pick % len(ids)]

    def carry(self, reach):
        if reach != "memory":
            self.check_step()
        if reach == "settle":
            self.model.settle()
            self.check_agents_agree()

    def check_step(self):
        """Beyond the model's own checks: strict order, and no idling while the best job fits."""
        model = self.model
        granted = [job for job, event in model.step().events if event.name in ("alloc", "realloc")]
        queued = [job for job in model.core.jobs.values() if job.state is SCHED and job.priority]
        # The clock may go back, so it cannot tell which delays are over.
        delayed = [job for job in queued if job.id in model.core._lifecycle._delayed]
        assert all(job.attempt.outcome.not_before > model.now - 1e-6 for job in delayed)
        core = model.core
        queued = [job for job in queued if job not in delayed]
        # One that needs a node that is down is passed over, under any policy.
        queued = [
            j
            for j in queued
            if core.scheduler.could_fit(j.template.shape, core.scheduler.nodes_up())
        ]
        best = [] if core.queues.stopped else sorted(queued, key=place)[:1]
        assert all(job.priority for job in granted), "a held job was started"
        if core.policy.name == "fcfs":
            assert granted + best == sorted(granted + best, key=place)
        for job in best if core.policy.name != "conservative" else ():
            assert core.scheduler.shortage(job.template.shape)
        reasons = Reasons(core, model.now)
        assert all(reasons.of(job).text for job in core.jobs.values() if job.state is SCHED)

    def check_agents_agree(self):
        for agent in self.model.agents.values():
            for job_id in agent.running if agent.linked else ():
                job = self.model.core.jobs[job_id]
                assert (job.state, job.duration) == (RUN, agent.durations[job_id])

    def teardown(self):
        if self.model is None:
            return
        try:
            # After a failure, or an example cut short, the model may be in the middle of an input.
            if sys.exception() is None:
                self.heal()
                self.check_history()
        finally:
            self.model.close()
            self.directory.cleanup()

    def heal(self):
        model = self.model
        for rank, agent in model.agents.items():
            if not agent.linked:
                model.connect(rank)
        for job in list(model.core.jobs.values()):
            if job.state is SCHED and job.urgency == HOLD:
                model.set_urgency(job.id, DEFAULT)
        model.core.stop_queues([""], None)
        for _ in range(4):
            model.drain()
            for rank in list(model.core.registry.drains):
                model.core.registry.undrain(rank)
            model.tick(100_000)
        model.drain()
        assert not model.core.jobs, "a job never ended"

    def check_history(self):
        model = self.model
        assert list(model.store.active_jobs()) == []
        for job_id, count in model.committed.items():
            events = model.events(job_id)
            ended = replay(events)
            assert (len(events), ended.state) == (count, INACTIVE)
            assert (ended.returncode == 0) == (ended.result is Result.COMPLETED)
            plain = replay([e for e in events if e.name not in ("abort", "requeue", "realloc")])
            assert (plain.state, plain.result) == (INACTIVE, ended.result)
            assert plain.returncode == ended.returncode
            names = [event.name for event in events]
            assert names.count("alloc") == names.count("finish") == names.count("free")
            assert names.count("realloc") <= model.job(job_id).template.retry.times
        total = sum(model.committed.values())
        assert model.store.events.last_seq == total


TestInstance = Instance.TestCase
TestInstance.settings = settings(
    max_examples=scaled(75, 150),
    stateful_step_count=40,
    suppress_health_check=[HealthCheck.too_slow],
)
