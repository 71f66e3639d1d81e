"""A run whose nodes come from several batch systems, through the real fleet and autoscalers.

One system has GPUs, one has none, and one is stuck: it queues allocations and never starts them.
All number their allocations from 1, and their commands fail now and then. Every job must end all
the same, no cap may be passed, and in the end every allocation must have been given back.

Allocations are preempted, with notice or without, and the manager may die with them. That must cost
a job no retry until it is the third time.
"""

import contextlib
import os
import signal
import tempfile
from concurrent.futures import Future
from itertools import count
from pathlib import Path
from unittest import mock

import msgspec

from headrace.agent.agent import Agent
from headrace.agent.node import Node, NodeOptions
from headrace.errors import HeadraceError
from headrace.model.job.outcome import ALLOCATION_END
from headrace.protocol.agent_messages import EXIT_REFUSED
from headrace.protocol.ticket import Ticket
from headrace.providers.autoscaler import Allocation, Autoscaler, Backend, Submitted
from headrace.providers.site import Outcome, Site
from headrace.server import manager
from headrace.server.cluster import fleet, poller

from simulation.audit import audit
from simulation.cluster import Cluster
from simulation.fakes.daemon import Daemon
from simulation.fakes.loop import Threads
from simulation.fakes.machine import Machine
from simulation.faults import Faults
from simulation.patches import simulated_system
from simulation.scenario import Scenario
from simulation.users import Users
from simulation.world import World

_LIFETIME_SECONDS = 120
_PATIENCE_SECONDS = 600.0
_KEY = "k" * 40


def simulate_providers(seed, show=None):
    world = World(seed, show)
    scenario = Scenario(world)
    names = world.random.sample(["cpu", "gpu", "stuck"], 3)
    del scenario.settings["test-size"]
    scenario.divide_among(sites=2)
    scenario.settings["config"]["providers"] = {
        name: _table(world, scenario, name) for name in names
    }
    world.note("scenario", "is", scenario)
    with tempfile.TemporaryDirectory(prefix="headrace-simulation-") as directory:
        cluster = Cluster(world, scenario, directory)
        cluster.machines = []
        systems = {name: BatchSystem(cluster, name) for name in names}
        with simulated_system(), _supplied_by(systems, world):
            try:
                _play(cluster, systems.values())
                audit(cluster)
                _audit_cut_offs(cluster, systems.values())
            finally:
                cluster.close()
    return world


def replay_providers(seed):
    return f"make soak ARGS='--providers --trace={seed}'"


def _table(world, scenario, name):
    table = {"type": "slurm", "max-nodes": scenario.nodes, "poll": 0.3, "back-off": 0.1}
    table |= {"nodes": world.random.choice([1, scenario.nodes]), "idle-after": 4}
    if world.chance(0.5):
        table |= {"cores": scenario.cores, "gpus": 0 if name == "cpu" else scenario.gpus}
    return table


def _play(cluster, systems):
    world, users, faults = cluster.world, Users(cluster), Faults(cluster)
    cluster.judge.on_shrink_request = users.confirm_shrink
    world.on_boundary = lambda name: (users.at_boundary(), faults.at_boundary(name))
    cluster.start_manager()
    assert world.run_for(_PATIENCE_SECONDS, lambda: not users.left), "the manager stopped answering"
    world.run_for(world.span(1, 8))
    world.note("world", "heals")
    faults.heal()
    for system in systems:
        system.failure = 0
    deadline = world.now + _PATIENCE_SECONDS
    while left := _left_over(cluster, users, systems):
        assert world.now < deadline, f"no progress after healing: {left}"
        users.clear_the_way()
        world.run_for(0.5)


def _audit_cut_offs(cluster, systems):
    disk = cluster.judge.disk
    for task in (task for system in systems for task in system.signaled):
        job = disk.job(task.job)
        is_last = job.current.number == task.attempt and not job.current.resizing.count
        if is_last and task.status == signal.SIGTERM:
            assert job.fatal, f"{task} was taken to have failed by itself"
    for job_id in {job_id for job_id, _ in cluster.judge.tasks}:
        allocations, cut_off = set(), False
        for _, name, context in disk.events.all_of(job_id, "main"):
            if name == "abort" and (cut_off := context["type"] == ALLOCATION_END):
                allocations.add(context["allocation"])
            elif name == "exception" and context["type"] == ALLOCATION_END:
                most = 3 if disk.job(job_id).template.requeues else 1
                assert len(allocations) >= most, f"{job_id} failed with its allocation"
            elif name == "requeue":
                cluster.world.reached["requeued with its allocation"] += cut_off
                cut_off = False


def _left_over(cluster, users, systems):
    left = {system.name: system.allocations for system in systems}
    left |= {"jobs": list(cluster.judge.core.jobs), "requests": users.waiting}
    left |= {"agents": [str(machine) for machine in cluster.machines if machine.has_agent]}
    left |= {"no manager": not cluster.listener}
    return {what: some for what, some in left.items() if some}


@contextlib.contextmanager
def _supplied_by(systems, world):
    def choose(state, settings, by_hand):
        configs = settings.providers.items()
        return {name: Autoscaler(systems[name], each, lambda: world.now) for name, each in configs}

    with (
        mock.patch.object(manager, "choose_providers", choose),
        mock.patch.object(fleet, "Wire", _Wire),
        mock.patch.object(poller, "ThreadPoolExecutor", _FallibleThreads),
    ):
        yield


class _Wire:
    def __init__(self, *_):
        pass

    def listen(self, address, files, provider=""):
        return Ticket("head", 1, _KEY, _KEY, _KEY, False, provider)


class _FallibleThreads(Threads):
    def submit(self, function, *arguments):
        try:
            return super().submit(function, *arguments)
        except HeadraceError as error:
            (future := Future()).set_exception(error)
            return future


class _SiteWithoutLogs(Site):
    def run(self, *_):
        return Outcome(0, "", "")


class BatchSystem(Backend):
    """A back end of the autoscaler, and the watchdogs that its allocations run."""

    lifetime_seconds = _LIFETIME_SECONDS
    site = _SiteWithoutLogs("")

    def __init__(self, cluster, name):
        self._cluster, self._world, self.name = cluster, cluster.world, name
        first, size = len(cluster.machines), cluster.scenario.nodes
        self._free = [Machine(cluster, first + n) for n in range(size * (name != "stuck"))]
        cluster.machines += self._free
        self.failure = self._world.random.choice([0, 0.03, 0.15])  # the chance for each command
        self.allocations = {}
        self.signaled = []  # the tasks that were running when their allocation ended
        self._machines = {}  # of each running allocation
        self._ids = map(str, count(1))

    def submit(self, ticket, nodes):
        self._may_fail("submit")
        self.allocations[key := next(self._ids)] = Allocation(False, nodes, 0)
        total = sum(each.nodes for each in self.allocations.values())
        assert total <= self._cluster.scenario.nodes, f"{self.name} has passed its cap"
        self._world.note("provider", f"{self.name} is asked", key)
        self._world.after(self._world.span(0.01, 3), self._start, key, ticket)
        return Submitted(key, f"the job {key}", f"{key}.log")

    def status(self):
        self._may_fail("status")
        return dict(self.allocations)

    def cancel(self, ids):
        self._may_fail("cancel")
        for key in list(ids):
            self._end(key, "allocation canceled")

    def restart(self, ticket, key, host):
        self._may_fail("restart")
        for machine in self._machines.get(key, ()):
            if str(machine) == host:
                machine.has_watchdog = True

    def _may_fail(self, command):
        if self._world.chance(self.failure):
            self._world.note("provider", f"{command} fails", self.name)
            raise HeadraceError(f"{command} failed")

    def _start(self, key, ticket):
        if key not in self.allocations or self.name == "stuck":
            return
        # The audit takes a machine's number for its rank, so wait until that rank is free.
        taken = {node.whole.rank for node in self._cluster.judge.disk.nodes()}
        ready = [machine for machine in self._free if machine.rank not in taken]
        if len(ready) < (nodes := self.allocations[key].nodes):
            self._world.after(0.5, self._start, key, ticket)
            return
        end = self._cluster.head.wall_time + _LIFETIME_SECONDS
        self.allocations[key] = Allocation(True, nodes, end)
        self._machines[key] = ready[:nodes]
        for machine in ready[:nodes]:
            self._free.remove(machine)
            machine.has_watchdog = True
            self._watch(machine, key, ticket)
        self._world.after(_LIFETIME_SECONDS, self._end, key, "allocation expires")
        if self._world.chance(self.failure * 2):
            self._world.after(self._world.span(0.01, 4), self._preempt, key)

    def _preempt(self, key):
        world, cluster = self._world, self._cluster
        notice = world.random.choice([0, world.span(0.5, 3)])
        if notice and key in self.allocations:
            world.note("provider", "preemption announced", (self.name, key))
            end = cluster.head.wall_time + notice
            self.allocations[key] = self.allocations[key]._replace(end=end)
            cluster.judge.limits_move = True
        world.after(notice, self._end, key, "allocation preempted")
        if world.chance(0.3):
            world.after(notice, lambda: cluster.manager.kill())

    def _terminate(self, machine):
        """As Slurm does before it kills them: the tasks and the agent, in either order."""
        for task in list(machine.tasks.values()):
            if task.kind == "task":
                self.signaled.append(task)
                task.signal(signal.SIGTERM)
        if machine.has_agent:
            self._world.after(self._world.span(1e-4, 0.25), machine.agent.signal, signal.SIGTERM)

    def _end(self, key, how):
        if self.allocations.pop(key, None):
            self._world.note("provider", how, (self.name, key))
        machines = self._machines.pop(key, ())
        if self._world.chance(0.7):
            for machine in machines:
                self._terminate(machine)
        self._world.after(self._world.span(0.001, 0.6), self._clear, machines)

    def _clear(self, machines):
        for machine in machines:
            if machine.has_agent:
                machine.agent.kill()
            for task in list(machine.tasks.values()):
                task.end(signal.SIGKILL)
            machine.program = None
            self._free.append(machine)

    def _watch(self, machine, key, ticket):
        if key not in self._machines:
            return
        self._world.after(0.5, self._watch, machine, key, ticket)
        if machine.has_agent or not machine.has_watchdog or self._world.now < machine.off_until:
            return
        member = f"{self.name}-{key}-{machine}"
        directory = Path(self._cluster.directory, member)
        directory.mkdir(mode=0o700, exist_ok=True)
        (directory / "ticket.json").write_bytes(msgspec.json.encode(ticket))
        options = NodeOptions(str(directory), str(directory), machine.rank, str(machine), bind=True)
        options.gpus = 0 if self.name == "cpu" else self._cluster.scenario.gpus
        options.memory, options.address = 4 << 30, "localhost"
        options.member, options.group = member, key

        def be_agent():
            os.makedirs(directory / "spool" / str(machine.rank), mode=0o700, exist_ok=True)
            machine.program = Agent(Node(options))
            status = machine.program.run()
            machine.has_watchdog = status not in (0, EXIT_REFUSED)
            return status

        machine.agent = Daemon(machine, f"agent{machine.rank}", be_agent)
