"""Starts agents on the machines of the cluster."""

import signal

from headrace.providers.local import LocalProvider

from simulation.fakes.daemon import this_daemon


class Provider(LocalProvider):
    @property
    def _cluster(self):
        return this_daemon().machine.cluster

    def is_running(self, rank):
        """Of a machine that is off or cut off, the manager learns only by its silence."""
        machine = self._cluster.machines[rank]
        return machine.has_agent or machine.partitioned or machine.world.now < machine.off_until

    def ensure_running(self, rank):
        if not self.is_running(rank):
            self._cluster.start_agent(self._cluster.machines[rank], self._runtime_dir)

    def stop(self, rank):
        if (machine := self._cluster.machines[rank]).has_agent:
            machine.agent.signal(signal.SIGTERM)
