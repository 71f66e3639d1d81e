"""One run: work and faults, then healing, and then every job must end."""

import os
import tempfile
from unittest import mock

from headrace.core.workflow import barriers

from simulation.audit import audit
from simulation.cluster import Cluster
from simulation.faults import Faults, OneCrash
from simulation.patches import simulated_system
from simulation.scenario import Scenario
from simulation.users import Users
from simulation.world import World

_PATIENCE_SECONDS = 300.0
_SHORT_LISTS_AS_BARRIERS = {"_SHORT_LIST": 1, "_MOST_REPEATED_IDS": -1}
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def simulate(seed, crash_at=None, show=None, make_faults=Faults):
    """Returns the world as it ended, or raises what went wrong.

    With `crash_at`, the only fault is a crash at the boundary with that number.
    """
    world = World(seed, show)
    scenario = Scenario(world)
    world.note("scenario", "is", scenario)
    with tempfile.TemporaryDirectory(prefix="headrace-simulation-", dir=IN_MEMORY) as directory:
        cluster = Cluster(world, scenario, directory)
        with simulated_system(), mock.patch.multiple(barriers, **_SHORT_LISTS_AS_BARRIERS):
            try:
                _play(cluster, make_faults(cluster) if crash_at is None else OneCrash(crash_at))
                audit(cluster)
            finally:
                cluster.close()
    return world


def replay_command(seed, crash_at=None):
    crash = "" if crash_at is None else f" --crash-at={crash_at}"
    return f"make soak ARGS='--trace={seed}{crash}'"


def _play(cluster, faults):
    world, users = cluster.world, Users(cluster)
    cluster.judge.on_shrink_request = users.confirm_shrink

    def at_boundary(name):
        world.reached["boundary"] += 1
        users.at_boundary()
        faults.at_boundary(name)

    world.on_boundary = at_boundary
    cluster.start_manager()
    assert world.run_for(_PATIENCE_SECONDS, lambda: not users.left), "the manager stopped answering"
    world.run_for(world.span(0.1, 2))
    world.note("world", "heals")
    faults.heal()
    deadline = world.now + _PATIENCE_SECONDS
    while not _is_at_peace(cluster, users):
        assert world.now < deadline, f"no progress after healing: {_describe(cluster, users)}"
        users.clear_the_way()
        world.run_for(0.5)


def _is_at_peace(cluster, users):
    """No job is active, no process is left, and every node is back in service."""
    core = cluster.judge.core
    if not cluster.listener or users.waiting or core.jobs:
        return False
    in_service = len(core.nodes.up) == len(cluster.network.connections) == len(cluster.machines)
    return in_service and all(machine.is_idle for machine in cluster.machines)


def _describe(cluster, users):
    core = cluster.judge.core
    jobs = {job.id: str(job.state) for job in core.jobs.values()}
    tasks = [str(task) for machine in cluster.machines for task in machine.tasks.values()]
    return f"jobs {jobs}, tasks {tasks}, nodes up {core.nodes.up}, {users.waiting} requests wait"
