"""What goes wrong, and when.

Faults strike at the boundaries of the daemons' work, so they come thickest where most is under way.
Most seeds have only a few kinds, so that what needs one kind several times over gets its turn.
"""

import os
import shutil
import signal

from simulation.fakes.daemon import this_daemon
from simulation.scenario import LOST_AFTER_SECONDS

_AFTERSHOCK_BOUNDARIES = 30  # after a fault, another is likelier, to strike during the recovery


class Faults:
    def __init__(self, cluster):
        self._cluster, self._world = cluster, cluster.world
        world, pick = cluster.world, cluster.world.random.choice
        kinds = [self._kill_manager, self._kill_agent, self._stop_agent, self._cut_power]
        kinds += [self._cut_connection, self._partition, self._stall, self._step_clock]
        kinds += [self._fill_disk, self._fill_spool, self._stall_files, None, None]
        self._kinds = world.random.sample(kinds, pick([1, 2, 2, 3, 5, len(kinds)]))
        self._left = pick([3, 8, 16])
        self._chance = pick([0.004, 0.01, 0.03])
        self._aftershock = 0
        self._clock_errors = [0.0]
        cluster.network.lateness = pick([0, 0.005, 0.03])
        cluster.network.repetition = pick([0, 0, 0.1])
        cluster.fork_failure = pick([0, 0, 0.02])
        cluster.start_error = pick([0, 0, 0.02])
        cluster.report_error = pick([0, 0, 0, 0.01])

    def at_boundary(self, name):
        world = self._world
        self._aftershock -= 1
        chance = 0.04 if self._aftershock > 0 else self._chance
        if self._cluster.scenario.stream:  # leave prefetch time to begin, and then go for it
            chance = 0.04 if self._cluster.judge.core.prefetch.jobs else chance / 3
        if self._left and world.chance(chance):
            self._left, self._aftershock = self._left - 1, _AFTERSHOCK_BOUNDARIES
            if kind := world.random.choice(self._kinds):
                machine = this_daemon().machine
                if machine is self._cluster.head or world.chance(0.3):
                    machine = world.random.choice(self._cluster.machines)
                delay = world.random.choice([0, world.span(1e-4, 0.5)])
                world.after(delay, self._strike, kind, machine)
            else:
                crash_here(name)

    def heal(self):
        cluster = self._cluster
        self._left, self._kinds = 0, []
        cluster.network.lateness = cluster.network.repetition = cluster.fork_failure = 0
        cluster.start_error = cluster.report_error = 0
        # Times that users gave, and delays, are of the wall clock, so it has to get there again.
        for machine in (cluster.head, *cluster.machines):
            machine.clock_error = max(self._clock_errors)

    def _strike(self, kind, machine):
        if kind in self._kinds:
            kind(machine)

    def _outage(self):
        """Its length, which is as likely to lose a node as not."""
        if self._world.chance(0.5):
            return self._world.span(0.01, LOST_AFTER_SECONDS)
        return LOST_AFTER_SECONDS * self._world.span(1, 2.5)

    def _kill_manager(self, machine):
        self._world.note("fault", "manager killed")
        self._cluster.manager.kill()

    def _kill_agent(self, machine):
        if machine.has_agent:
            self._world.note("fault", "agent killed", machine)
            machine.agent.kill()

    def _stop_agent(self, machine):
        if machine.has_agent:
            self._world.note("fault", "agent stopped", machine)
            machine.agent.signal(signal.SIGTERM)

    def _cut_power(self, machine):
        """The spool is not synced, so any tail of it may be gone. A new disk has none of it."""
        world, spool = self._world, self._cluster.state.spool(machine.rank)
        if not machine.has_agent:
            return
        machine.agent.kill()
        for task in list(machine.tasks.values()):
            task.end(signal.SIGKILL)
        machine.boots += 1
        machine.off_until = world.now + self._outage()
        if world.chance(0.3):
            world.note("fault", "power cut, spool lost", machine)
            shutil.rmtree(spool, ignore_errors=True)
            return
        world.note("fault", "power cut, spool torn", machine)
        for name in sorted(os.listdir(spool)) if os.path.isdir(spool) else ():
            if name.rpartition(".")[2].isdigit():
                size = os.path.getsize(path := f"{spool}/{name}")
                kept = world.random.choice([0, size, max(0, size - world.random.randrange(300))])
                os.truncate(path, kept)
                os.truncate(path, world.random.choice([kept, size]))  # cut, or zeroed

    def _cut_connection(self, machine):
        for connection in list(self._cluster.network.connections.values()):
            if connection.machine is machine:
                self._world.note("fault", "connection cut", machine)
                connection.cut()

    def _partition(self, machine):
        seconds = self._outage()
        length = "long" if seconds > LOST_AFTER_SECONDS else "short"
        self._world.note("fault", f"{length} partition", (machine.rank, seconds))
        machine.partitioned_until = max(machine.partitioned_until, self._world.now + seconds)
        if self._world.chance(0.5):
            self._world.after(seconds * self._world.random.random(), self._cut_connection, machine)

    def _stall(self, machine):
        of_agent, seconds = machine.has_agent and self._world.chance(0.5), self._outage()
        self._world.note("fault", "agent stalls" if of_agent else "manager stalls", seconds)
        (machine.agent if of_agent else self._cluster.manager).stall(seconds)
        if self._world.chance(0.3):  # so that it wakes to the messages of two connections
            self._world.after(seconds * self._world.random.random(), self._cut_connection, machine)

    def _step_clock(self, machine):
        pick, cluster = self._world.random.choice, self._cluster
        seconds = pick([-3600, -2, 2, 3600])
        for stepped in pick([[machine], [cluster.head], [cluster.head, *cluster.machines]]):
            stepped.clock_error += seconds
            self._clock_errors.append(stepped.clock_error)
            way = "back" if seconds < 0 else "ahead"
            self._world.note("fault", f"clock steps {way}", (stepped.rank, seconds))

    def _stall_files(self, machine):
        machine.files_stalled_until = self._world.now + self._world.span(0.2, 10)
        self._world.note("fault", "files stall", (machine.rank, machine.files_stalled_until))

    def _fill_disk(self, machine):
        self._cluster.head.full_until = self._world.now + self._outage()
        self._world.note("fault", "disk full", self._cluster.head.full_until)

    def _fill_spool(self, machine):
        machine.full_until = self._world.now + self._outage()
        self._world.note("fault", "spool full", (machine.rank, machine.full_until))


def crash_here(boundary):
    daemon = this_daemon()
    daemon.world.note(daemon, f"{daemon.role.rstrip('0123456789')} crashes {boundary}")
    daemon.kill()


class OneCrash:
    """Kills whichever daemon passes the boundary with this number, and does no other harm."""

    def __init__(self, number):
        self._left = number

    def at_boundary(self, name):
        self._left -= 1
        if self._left == 0:
            crash_here(name)

    def heal(self):
        pass
