"""Plays a workflow on the real core, with exits, commits and crashes at random moments."""

from collections import Counter
from dataclasses import replace

import pytest

from headrace.errors import RefusedError
from headrace.model.job.fates import fate_of
from headrace.store import lineage

from support.model import USERID
from support.sequential import MESSAGE, TIMED_OUT, Sequential, Spec, scripted


def system_attributes(spec, ids):
    dependencies = [
        {**d, "value": str(ids[d["value"]])} if isinstance(d["value"], int) else d
        for d in spec.dependencies
    ]
    retry = {"count": spec.retries, "delay": spec.delay}
    system = {
        "dependencies": dependencies,
        "retry": retry | ({"codes": str(spec.retry_on)} if spec.retry_on else {}),
        "on-output": spec.emitted and [f"ready=emit:{spec.emitted}"],
        "dag": spec.dag,
        "job": spec.name and {"name": spec.name},
    }
    return {key: value for key, value in system.items() if value}


class WorkflowRun:
    """With `meddling`, jobs are also canceled, rerun and lost at random, so results may vary."""

    def __init__(self, model, random, meddling=False):
        self.model, self.expected = model, Sequential()
        self.first_ids = []  # by position
        self._random, self._meddling = random, meddling
        self._pace = random.choice([0, 2, 6, 20])
        self._unacknowledged = []

    def play(self, operation):
        match operation:
            case Spec():
                self._submit(operation)
            case "close", name if name in self.expected.dags:
                self.expected.dags[name].open = False
                self._request(lambda: self.model.close_dag(name))
            case "clear", name if self.expected.clear(name):
                self._request(lambda: self.model.face.workflows.clear_symbol(name, False, USERID))
            case "send", name:
                for node in self.expected.unsent:
                    assert not self.model.events(self.id_of(node), "depend")
                self.expected.message_is_sent, self.expected.unsent = True, []
                self._request(lambda: self.model.face.workflows.send_message(name, False, USERID))
            case "unsend", name if self.expected.message_is_sent:
                self.expected.message_is_sent = False
                self._request(lambda: self.model.face.workflows.clear_symbol(name, False, USERID))
        for _ in range(self._random.randint(0, self._pace)):
            self._something_happens()

    def finish(self):
        for name in self.expected.dags:
            self.play(("close", name))
        if self.expected.unsent:
            self.play(("send", MESSAGE))
        while True:
            self._commit()
            self.model.tick(10)
            self.model.settle()
            if not (self.model.running() or self.model.core.timers.next_due):
                break
            self._task_moves()
            for _ in range(self._random.randint(0, 3)):
                self._something_happens(meddle=False)
        assert not self.model.core.jobs, "\n".join(["a job never ended", *self._obstacles()])

    def rerun_failed(self):
        failed = lineage.failed_jobs(self.model.database.connection, USERID, None, False)
        nodes = {self.id_of(node): node for node in self.expected.nodes}
        assert {job_id for job_id, node in nodes.items() if node.code} <= set(failed)
        for job_id in self.model.rerun(*failed):
            self.expected.rerun(nodes[job_id])
        self._commit()

    def id_of(self, node):
        return self.model.core.workflows.by_id.latest(
            self.first_ids[self.expected.nodes.index(node)]
        )

    def fate(self, node):
        job = self.model.job(self.id_of(node))
        return fate_of(job.result, job.cause)

    def check_dag_counts(self):
        for dag in {node.dag for node in self.expected.nodes} - {None}:
            (dag_id,) = {self.model.job(self.id_of(node)).dag for node in dag.members}
            counts = self.model.store.workflows.dag(dag_id).counts
            assert Counter(counts) == Counter(map(self.fate, dag.members))

    def _obstacles(self):
        for job in self.model.core.jobs.values():
            obstacles = self.model.core.workflows.obstacles(job)
            awaited = [(each.phrase, [other.id for other in each.jobs]) for each in obstacles]
            yield f"{job.id} in {job.state} with {job.bindings} waits for {awaited}"

    def _submit(self, spec):
        count = len(self.expected.nodes)
        dependencies = [
            {**d, "value": (count - 1 - d["value"]) % count} if isinstance(d["value"], int) else d
            for d in spec.dependencies
            if (count or not isinstance(d["value"], int))
            and (spec.name or d["scheme"] != "singleton")
        ]
        spec = replace(spec, dependencies=tuple(dependencies))

        def submit():
            self.first_ids[count:] = self.model.submit_many(
                spec.copies,
                throttle=spec.throttle and (f"group{spec.throttle}", spec.throttle),
                system=system_attributes(spec, self.first_ids),
            )

        if self.expected.refuses(spec):
            with pytest.raises(RefusedError):
                submit()
            return
        for _ in range(spec.copies):
            self.expected.submit(spec)
        self._request(submit)

    def _submit_child(self, parent, job_id):
        """The task waits for the answer, so the child is committed before the task exits."""
        self._commit()
        submitter = self.model.core.jobs.get(job_id)
        if submitter and not submitter.fatal:
            child = replace(parent.spec.child, dag=parent.spec.dag)
            parent.spec = replace(parent.spec, child=child)
            system = system_attributes(child, self.first_ids)
            self.first_ids += self.model.submit_many(1, submitter=submitter, system=system)
            self.expected.submit_child(parent)
            self._commit()

    def _request(self, request):
        request()
        self._unacknowledged.append(request)

    def _commit(self):
        self.model.step()
        self._unacknowledged.clear()

    def _crash(self):
        """Clients repeat the requests that got no answer."""
        self.model.tick(0.01)
        self.model.restart()
        self.model.connect_all()
        for request in self._unacknowledged:
            request()

    def _messages_flow(self):
        rank = self._random.choice(list(self.model.agents))
        self.model.agents[rank].obey()
        self.model.deliver(rank, self._random.choice([1, None, None]))

    def _task_moves(self):
        tasks = [(agent, job) for agent in self.model.agents.values() for job in agent.running]
        if not tasks:
            return
        agent, job_id = self._random.choice(tasks)
        node = self.expected.nodes[self.first_ids.index(self.model.job(job_id).place)]
        attempt = agent.running[job_id].attempt
        if node.spec.emitted:
            agent.match(job_id, 0)
            if self._random.random() < 0.5:
                return
        if node.dag and node.spec.child:
            self._submit_child(node, job_id)
        code = scripted(node.script, attempt)
        if code == TIMED_OUT:
            agent.fail(job_id, "timeout")
        agent.exit(job_id, code)

    def _meddle(self):
        model, choose = self.model, self._random.choice
        self._commit()
        model.recall()
        while model.core.busy:
            model.step()
        ended = [job for job in map(self.id_of, self.expected.nodes) if job not in model.core.jobs]
        what = choose(["cancel", "cancel", "rerun", "rerun", "rerun", "lose"])
        if what == "cancel" and model.core.jobs:
            model.cancel(choose(list(model.core.jobs)))
        elif what == "rerun" and ended:
            model.rerun(choose(ended))
        elif what == "lose":
            model.new_agent(choose(list(model.agents)))
        self._commit()

    def _something_happens(self, meddle=True):
        happenings = [self._commit, self._messages_flow, self._task_moves] * 4
        happenings += [self._crash, lambda: self.model.tick(2)]
        happenings += [self._meddle] * 5 * (self._meddling and meddle)
        self._random.choice(happenings)()
