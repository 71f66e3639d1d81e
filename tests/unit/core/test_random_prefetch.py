"""Sending jobs ahead keeps every promise, under any sequence of requests and faults."""

import sys
from contextlib import suppress
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from headrace.core.execution.streams import kind_of
from headrace.errors import RefusedError
from headrace.model.job.states import SCHED
from headrace.model.job.urgency import DEFAULT, EXPEDITE, HOLD, priority_of
from headrace.model.orders import Returned

from support.model import Model
from support.streams import stream_until_prefetched

SIZES = [{}, {}, {"cores_per_task": 2}, {"gpus_per_task": 1}, {"nodes": 1}, {"ntasks": "1-2"}]
RETRIES = [{}, {"retry": {"count": 2}}, {"retry": {"count": 1, "delay": 0.5}}]

nodes = st.integers(0, 1)
picks = st.integers(0, 11)
urgencies = st.sampled_from([1, DEFAULT, HOLD, EXPEDITE])
reaches = st.sampled_from(["memory", "step", "settle"])
with_jobs = precondition(lambda self: self.model.core.jobs)


class OrderedModel(Model):
    def step(self):
        step = super().step()
        # A dependency or a retry can queue a job while an agent starts a worse one.
        waiting = [
            job
            for job in self.core.jobs.values()
            if job.state is SCHED and job.priority
            if not (job.attempt or job.template.has_dependencies or job.bindings)
        ]
        for job, event in step.events:
            if event.name in ("alloc", "realloc"):
                assert job.priority, "a held job was started"
                alike = [other for other in waiting if kind_of(other) == kind_of(job)]
                assert all(job.priority >= other.priority for other in alike), "a job was overtaken"
        return step


class Streams(RuleBasedStateMachine):
    model = None

    def rank(self, node):
        return node % len(self.model.agents)

    @initialize(count=st.integers(1, 2), cores=st.integers(2, 3), depth=st.sampled_from([1, 32]))
    def begin(self, count, cores, depth):
        self.directory = TemporaryDirectory()
        self.model = OrderedModel(self.directory.name, count, cores, gpus=1, queue_depth=depth)
        assert stream_until_prefetched(self.model)

    @precondition(lambda self: not self.model.core.prefetch.jobs)
    @rule()
    def short_jobs_go_by(self):
        self.model.connect_all()
        assert stream_until_prefetched(self.model, at_least=1)

    @rule(
        size=st.sampled_from(SIZES),
        retry=st.sampled_from(RETRIES),
        after=st.none() | st.tuples(st.sampled_from(["afterok", "afterstart"]), picks),
        ties=st.sampled_from([None, None, "chain", "throttle"]),
        urgency=urgencies,
        reach=reaches,
    )
    def submit(self, size, retry, after, ties, urgency, reach):
        self.model.step()
        if self.model.core.prefetch.outranked_by(priority_of(urgency)):
            self.model.recall()
        system = dict(retry)
        if after and self.model.core.jobs:
            system["dependencies"] = [{"scheme": after[0], "value": str(self.active(after[1]))}]
        if ties == "chain":
            system["dependencies"] = [{"scheme": "string", "type": "inout", "value": "state"}]
        throttle = (f"group {len(self.model.committed)}", 2) if ties == "throttle" else None
        self.model.submit_many(5 if ties else 2, urgency, throttle=throttle, system=system, **size)
        self.carry(reach)

    @with_jobs
    @rule(pick=picks, cancel=st.booleans(), reach=reaches)
    def cancel_or_update(self, pick, cancel, reach):
        job_id = self.active(pick)
        if self.model.face.bound_up_with([job_id], all_followers=not cancel):
            self.model.recall()
        if job_id in self.model.core.jobs and cancel:
            self.model.cancel(job_id)
        elif job_id in self.model.core.jobs:
            with suppress(RefusedError):
                self.model.set_duration(job_id, 500)
        self.carry(reach)

    @with_jobs
    @rule(pick=picks, reach=reaches)
    def suspend_and_resume(self, pick, reach):
        job_id, controls = self.active(pick), self.model.face.controls
        if self.model.face.bound_up_with([job_id], all_followers=True):
            self.model.recall()
        for change in (partial(controls.suspend, note=""), controls.resume):
            if job := self.model.core.jobs.get(job_id):
                with suppress(RefusedError):
                    change(job)
            self.carry(reach)

    @rule(pick=picks, urgency=urgencies, reach=reaches)
    def set_urgency(self, pick, urgency, reach):
        self.model.recall()
        if self.model.core.jobs:
            with suppress(RefusedError):
                self.model.set_urgency(self.active(pick), urgency)
        self.carry(reach)

    @rule(ends=st.lists(st.tuples(picks, st.integers(0, 1)), min_size=1), reach=reaches)
    def tasks_end(self, ends, reach):
        for pick, code in ends:
            agent = self.model.agents[self.rank(pick // 6)]
            if running := list(agent.running):
                agent.exit(running[pick % len(running)], code)
        self.carry(reach)

    @rule(node=nodes, obey=st.booleans(), limit=st.integers(0, 5), reach=reaches)
    def some_messages_arrive(self, node, obey, limit, reach):
        if obey:
            self.model.agents[self.rank(node)].obey()
        self.model.deliver(self.rank(node), limit)
        self.carry(reach)

    @rule(pick=picks, only_returns=st.booleans())
    def repeat_a_report(self, pick, only_returns):
        agent = self.model.agents[0]
        sent = agent.reports[: agent.sent]
        if sent := [report for report in sent if isinstance(report, Returned) or not only_returns]:
            self.model.step()
            before = list(self.model.core.prefetch.jobs)
            self.model.core.nodes.report(0, sent[-1 - pick % len(sent)])
            assert list(self.model.core.prefetch.jobs) == before
            assert not self.model.step().jobs

    @rule(
        what=st.sampled_from(["connect", "disconnect", "lose", "new_agent", "succeed"]),
        node=nodes,
        reach=reaches,
    )
    def link_changes(self, what, node, reach):
        getattr(self.model, what)(self.rank(node))
        self.carry(reach)

    @rule(commit=st.booleans(), connect=st.booleans())
    def restart(self, commit, connect):
        if commit:
            self.model.step()
        self.model.tick(0.001)
        self.model.restart()
        if connect:
            self.model.connect_all()

    @rule(seconds=st.sampled_from([0.01, 0.6, 3]), reach=reaches)
    def time_passes(self, seconds, reach):
        self.model.tick(seconds)
        self.carry(reach)

    @invariant()
    def no_core_runs_two_jobs(self):
        for agent, kind in product(self.model.agents.values(), ("cores", "gpus")):
            apart = agent.suspended if kind == "cores" else ()
            jobs = (job for key, job in agent.running.items() if key not in apart)
            units = [unit for job in jobs for unit in getattr(job, kind)]
            assert len(units) == len(set(units))

    def active(self, pick):
        ids = list(self.model.core.jobs)
        return ids[pick % len(ids)]

    def carry(self, reach):
        if reach != "memory":
            getattr(self.model, reach)()

    def teardown(self):
        if self.model is None:
            return
        try:
            if sys.exception() is None:
                self.heal()
                self.check_history()
        finally:
            self.model.close()
            self.directory.cleanup()

    def heal(self):
        model = self.model
        model.connect_all()
        model.recall()
        for job in list(model.core.jobs.values()):
            if job.urgency == HOLD:
                model.set_urgency(job.id, DEFAULT)
        for _ in range(2):
            model.drain()
            model.tick(10)
        assert not model.core.jobs, "a job never ended"

    def check_history(self):
        recorded = {
            (job_id, event.context.get("attempt", 1))
            for job_id, event in self.model.journal
            if event.name in ("alloc", "realloc")
        }
        launched = {(job_id, attempt) for job_id, attempt, _ in self.model.launches}
        assert launched <= recorded, "a job ran without the manager's knowledge"
        for job_id in self.model.committed:
            job = self.model.job(job_id)
            if job.result == "COMPLETED":
                assert (job_id, job.attempt.number) in launched


TestStreams = Streams.TestCase
TestStreams.settings = settings(
    max_examples=40, stateful_step_count=30, suppress_health_check=list(HealthCheck)
)
