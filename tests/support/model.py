"""An instance with no process: the real core and store, a virtual clock and fake agents.

Inputs take effect in memory. `step` commits them and checks the invariants, `settle` also lets
messages flow until there are none, and `restart` drops whatever was not committed.
"""

from collections import Counter
from itertools import count

import pytest

from headrace.config.settings import read_settings
from headrace.core.core import Core
from headrace.core.face.core import CoreFace
from headrace.core.invariants import InvariantChecker
from headrace.core.ledger import Node
from headrace.core.nodes.agents import reading_ahead
from headrace.core.template import default_name, read_template
from headrace.formats import fastjson
from headrace.model.job.urgency import DEFAULT
from headrace.model.jobspec.check import check_jobspec
from headrace.model.jobspec.parts import split_jobspec
from headrace.model.jobspec.sizing import Size, size_job
from headrace.model.jobspec.updates import DURATION_PATH
from headrace.model.orders import (
    FINAL_RETURN,
    Returned,
)
from headrace.model.resources.rset import NodeShare
from headrace.store import lineage
from headrace.store.database import Database
from headrace.store.listing import rows_by_id
from headrace.store.rows import row_of
from headrace.store.store import Store

from support.fake_agent import FakeAgent

START = 1_700_000_000.0
USERID = 1000


def jobspec(command=("app",), system=None, **size):
    """`size` takes the fields of `Size`, and `system` further system attributes."""
    resources, task_count, _, slot = size_job(Size(**size))
    return {
        "version": 1,
        "resources": resources,
        "tasks": [{"command": list(command), "slot": slot, "count": task_count}],
        "attributes": {"system": {"duration": 0, "cwd": "/", **(system or {})}},
    }


def _as_json(values):
    return fastjson.loads(fastjson.dumps(list(values)))


class Model:
    def __init__(
        self,
        directory,
        nodes=1,
        cores=1,
        gpus=0,
        queue_depth=32,
        checked=True,
        policy="fcfs",
        **more,
    ):
        """`more` has each node's `memory`, `sockets` and `gpu_kinds`, and config sections."""
        self._gpu_kinds = more.pop("gpu_kinds", {})  # by rank
        self._memory, self._sockets = more.pop("memory", 0), more.pop("sockets", ())
        more["policy"] = more.pop("rules", {})  # the table `[policy]`
        scheduler = {"policy": policy, "queue-depth": queue_depth, **more.pop("scheduler", {})}
        self.config = read_settings({"config": {"scheduler": scheduler, **more}}).config
        self.policies = {}
        self.lingering = False  # whether tasks use their grace, and so must be told to exit
        self.now = START
        self.agents = {}
        self.schemes = {}
        self.committed = {}  # the id of each job on disk, to its number of main events
        self.launches = Counter()  # by job, attempt and rank
        self.journal = []  # pairs of a job's id and a committed event
        self.warnings = []  # of the last submit
        self._incarnations = count(1)
        self._checker = InvariantChecker() if checked else None  # it visits every job each step
        self.database = Database(f"{directory}/state.db")
        self.database.connection.execute("PRAGMA synchronous = OFF")
        self.restart()
        for rank in range(nodes):
            self.new_agent(rank, cores, gpus)
        self.step()

    def close(self):
        self.database.close()

    # The manager

    def restart(self):
        """Rebuilds the core from the store. No agent is in touch afterwards."""
        self.database.rollback()
        self.store = store = Store(self.database)
        ids = store.id_generator(self.now)
        self.core = Core(
            self.config,
            store.workflows,
            ids,
            store.saved(),
            self.now,
            policies=self.policies,
            schemes=self.schemes,
        )
        self.face = CoreFace(self.core)  # for inputs; tests may look into the parts of `core`
        for rank in self.agents:
            self.disconnect(rank)

    def step(self):
        step = self.core.end()
        self.store.commit(step)
        if self._checker:
            self._checker.after_step(self.core, step)
            self._check_stored(step)
        for job, event in step.events:
            self.journal.append((job.id, event.to_entry()))
            self.committed[job.id] = self.committed.get(job.id, 0) + 1
        for rank, agent in self.agents.items():
            if agent.linked:
                agent.welcomed = True
                agent.inbox.append((agent.sent, [order for to, order in step.orders if to == rank]))
        return step

    def _check_stored(self, step):
        """The compact forms read back as the very events and rows of the live jobs."""
        first = self.store.events.last_seq - len(events := step.events)
        for seq, job_id, event in self.store.events.journal(first) if events else ():
            job, posted = events[seq - first - 1]
            assert (job_id, _as_json(event)) == (job.id, _as_json(posted.to_entry()))
        for job_id, row in rows_by_id(self.database.connection, list(step.jobs)).items():
            assert fastjson.loads(row) == _as_json(row_of(step.jobs[job_id]))

    def settle(self):
        while True:
            self.step()
            for agent in self.agents.values():
                agent.obey()
            if not sum(self.deliver(rank) for rank in self.agents) and not self.core.busy:
                return

    def tick(self, seconds):
        self.now += seconds
        self.core.begin(self.now)

    # Users

    def submit_many(
        self,
        copies,
        urgency=DEFAULT,
        userid=USERID,
        flags=0,
        throttle=None,
        max_fails=None,
        submitter=None,
        **options,
    ):
        """`options` are those of `jobspec`."""
        check_jobspec(document := jobspec(**options))
        parts, jobspecs = split_jobspec(document), self.store.jobspecs
        template = read_template(document)
        self.face.queues.check_admissible(template)
        admission = self.face.workflows.admission(userid, True, submitter)
        admission.check([template] * copies)
        self.face.users.check_submit(userid, [template] * copies)
        self.warnings = list(admission.warnings)
        environment = parts.environment and jobspecs.add_environment(parts.environment)
        template = jobspecs.add_template(template, parts.template, environment or None)
        jobs = [(template, default_name(parts.command))] * copies
        ids = self.face.submit(jobs, userid, urgency, flags, throttle, submitter, max_fails)
        command = fastjson.dumps(parts.command)
        jobspecs.add_jobs([(job_id, template.key, command, None) for job_id in ids])
        return list(ids)

    def submit(self, **options):
        return self.submit_many(1, **options)[0]

    def start(self, **options):
        """Submits a job and settles, so that it runs if there is room."""
        job_id = self.submit(**options)
        self.settle()
        return job_id

    def rerun(self, *ids):
        """Reruns committed jobs with those that they took down. Maps the old ids to the new."""
        reruns = {}
        with self.face.workflows.rerunning():
            for job_id in lineage.with_those_taken_down(self.database.connection, ids):
                reruns[job_id] = self.face.workflows.rerun(self.job(job_id))
                self.store.jobspecs.copy_job(job_id, reruns[job_id])
        return reruns

    def close_dag(self, name):
        self.face.workflows.close_dag(self.face.workflows.find_dag(USERID, name))

    def recall(self):
        """What the server does before it touches a prefetched job, or submits a better one."""
        self.step()
        while self.face.prefetched:
            ranks = list(self.core.prefetch.by_rank)
            with self.face.prefetch_paused():
                for rank in ranks:
                    if not self.agents[rank].linked:
                        self.connect(rank)
                self.face.recall(self.face.prefetched)
                self.step()
                for rank in ranks:
                    self.agents[rank].obey()
                    self.deliver(rank)
                self.step()

    def raise_exception(self, job_id, kind, severity=0, note=""):
        self.face.controls.raise_exception(self.face.jobs[job_id], kind, severity, note, USERID)

    def cancel(self, job_id):
        self.raise_exception(job_id, "cancel")

    def set_urgency(self, job_id, urgency):
        self.face.controls.set_urgency(self.face.jobs[job_id], urgency, USERID)

    def update(self, job_id, updates):
        self.face.users.check_update(self.face.jobs[job_id], updates)
        self.face.controls.update(self.face.jobs[job_id], updates)

    def set_duration(self, job_id, seconds):
        self.update(job_id, {DURATION_PATH: seconds})

    # Nodes

    def new_agent(self, rank, cores=None, gpus=None, group=""):
        """Starts an incarnation, by default of the same size as the one that it replaces."""
        before = self.agents[rank].node.whole if rank in self.agents else NodeShare(0, "", (0,))
        whole = NodeShare(
            rank,
            f"node{rank}",
            before.cores if cores is None else tuple(range(cores)),
            before.gpus if gpus is None else tuple(range(gpus)),
            self._memory,
        )
        sockets = self._sockets if sum(self._sockets) == len(whole.cores) else ()
        incarnation = f"agent{next(self._incarnations)}"
        self.agents[rank] = FakeAgent(self, Node(whole, incarnation, sockets, group=group))
        self.connect(rank)

    def succeed(self, rank):
        """The agent dies, and its successor first hands in what it finds in the spool."""
        agent = self.agents[rank]
        self.disconnect(rank)
        if self.face.nodes.known.get(rank) == agent.node:
            for report in (*agent.reports[agent.sent :], Returned(FINAL_RETURN)):
                self.face.nodes.report(rank, report)
        self.new_agent(rank)

    def connect(self, rank):
        """An agent that was given up for lost is dismissed, and a new one takes its place."""
        agent = self.agents[rank]
        if agent.welcomed and self.face.nodes.known.get(rank) != agent.node:
            self.new_agent(rank)
            return
        self.disconnect(rank)
        agent.linked = True
        for launch in agent.running.values():
            launch.stream = 0
        self.face.nodes.connected(agent.node._replace(gpus=self._gpu_kinds.get(rank, ())))

    def connect_all(self):
        for rank in self.agents:
            self.connect(rank)

    def disconnect(self, rank):
        """Messages under way are lost, and reports that were not acknowledged will be repeated."""
        agent = self.agents[rank]
        agent.linked, agent.inbox, agent.sent = False, [], agent.acknowledged
        self.face.nodes.disconnected(rank)

    def lose(self, rank):
        self.disconnect(rank)
        self.face.nodes.lost(rank, "its agent was silent")

    def deliver(self, rank, limit=None):
        """Hands an agent's next reports to the core, and returns how many there were."""
        agent = self.agents[rank]
        reports = agent.reports[agent.sent :][:limit] if agent.linked else []
        for index, exits in reading_ahead(reports):
            self.face.nodes.report(rank, reports[index], exits)
        agent.sent += len(reports)
        return len(reports)

    def note_launch(self, rank, launch):
        key = launch.job, launch.attempt, rank
        self.launches[key] += 1
        assert self.launches[key] == 1, "an attempt was launched twice"
        assert launch.job in self.committed, "a job was launched before it was committed"

    def finish(self, job_id, code=0):
        """Ends the job's tasks on every node, and settles."""
        for agent in self.agents.values():
            for key in [key for key, launch in agent.running.items() if launch.job == job_id]:
                agent.exit(key, code)
        self.settle()

    def end_scripts(self):
        for agent in self.agents.values():
            for job_id in list(agent.scripts):
                agent.end_script(job_id)
        self.settle()

    def drain(self):
        """Finishes whatever runs until nothing does. Returns the ids in the order of that."""
        self.settle()
        order = []
        while (running := self.running()) or any(a.scripts for a in self.agents.values()):
            order += running
            self.end_scripts()
            for job_id in running:
                self.finish(job_id)
        return order

    # What can be seen

    def running(self):
        agents = self.agents.values()
        return sorted({launch.job for agent in agents for launch in agent.running.values()})

    def job(self, job_id):
        """The job as its committed events tell it."""
        return self.store.job(job_id)

    def events(self, job_id, name=None, log="main"):
        return [e for e in self.store.events.all_of(job_id, log) if name in (None, e.name)]

    def names(self, job_id, log="main"):
        return [event.name for event in self.events(job_id, log=log)]

    def cores_by_rank(self, job_id):
        return {node.rank: node.cores for node in self.job(job_id).attempt.resources.nodes}


@pytest.fixture
def make_model(tmp_path_factory):
    """Makes models that are closed when the test ends."""
    models = []

    def make(**size):
        models.append(Model(tmp_path_factory.mktemp("model"), **size))
        return models[-1]

    yield make
    for model in models:
        model.close()
