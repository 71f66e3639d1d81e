"""The machines of one run, and the real manager and agents on them."""

import os

from headrace.agent.agent import Agent
from headrace.agent.node import Node, NodeOptions
from headrace.errors import UnreachableError
from headrace.server.instance.ownership import Ownership
from headrace.server.manager import Manager
from headrace.system.statedir import StateDir, try_lock

from simulation.fakes.daemon import Daemon
from simulation.fakes.machine import Machine
from simulation.fakes.network import Network
from simulation.fakes.tasks import Task
from simulation.judge import Judge


class Cluster:
    judge_type, task_type = Judge, Task

    def __init__(self, world, scenario, directory):
        self.world, self.scenario, self.directory = world, scenario, directory
        self.state = StateDir(f"{directory}/state")
        self.state.create()
        self.judge = self.judge_type(world, scenario, self.state.database)
        self.network = Network(world)
        self.head = Machine(self, "-head")
        self.machines = [Machine(self, rank) for rank in range(scenario.nodes)]
        self.descriptors = {}  # those that daemons have opened, with the daemon and the inode
        self.fork_failure = 0.0  # the chance for each spawn
        self.start_error = 0.0  # the chance for each step of a job's start
        self.report_error = 0.0  # the chance that a report raises in the core
        self.bad_reports = set()
        self.listener = self.manager = None
        self._closed = False

    def start_manager(self):
        """It comes back after every end, as it would with the next command."""
        if not self._closed:
            self.manager = Daemon(self.head, "manager", self._be_manager)
            self.manager.at_exit.append(
                lambda: self.world.after(self.world.span(0.01, 5), self.start_manager)
            )

    def start_agent(self, machine, runtime_dir):
        options = NodeOptions(self.state.path, runtime_dir, machine.rank, str(machine), bind=True)
        options.gpus, options.memory, options.address = self.scenario.gpus, 4 << 30, "localhost"

        def be_agent():
            os.makedirs(self.state.spool(machine.rank), mode=0o700, exist_ok=True)
            machine.program = Agent(Node(options))
            return machine.program.run()

        machine.agent = Daemon(machine, f"agent{machine.rank}", be_agent)

    def close(self):
        self._closed = True
        for daemon in [self.manager, *(m.agent for m in self.machines if m.has_agent)]:
            daemon.kill()
        self.judge.close()

    def _be_manager(self):
        owner = self.state.read_owner()
        crashed = owner is not None and owner.ended is None
        reason, settings = ("demand", None) if crashed else ("start", self.scenario.settings)
        ownership = Ownership(self.state, try_lock(self.state.manager_lock), reason, settings)
        try:
            Manager(ownership, announce=lambda **_: None).run()
        except UnreachableError as error:
            return error
