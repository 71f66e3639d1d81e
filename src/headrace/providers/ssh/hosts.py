"""`type = "ssh"`: an agent on each of a list of machines. Each is an allocation that never ends."""

import asyncio

from headrace.config.providers import ProviderConfig
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply, claimed_size
from headrace.providers.ssh.tunnel import Loop, Tunnel

_MOST_PROBLEMS_NAMED = 3


class SshHosts(Provider):
    grows = keeps_trying = True  # a host that is down may return
    alike = needs_network = False

    def __init__(self, config: ProviderConfig) -> None:
        self._config = config
        self.most_nodes = len(config.host_names)
        self._loop = Loop()
        self._tunnels: list[Tunnel] = []

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        if not self._tunnels:
            self._tunnels = [self._tunnel(host, ticket) for host in self._config.host_names]
            self._loop.wait(self._start())
        problems = [problem for tunnel in self._tunnels if (problem := tunnel.problem)]
        named, others = problems[:_MOST_PROBLEMS_NAMED], len(problems) - _MOST_PROBLEMS_NAMED
        problem = "; ".join(named + [f"and so for {others} more"] * (others > 0)) or None
        hosts = dict.fromkeys(self._config.host_names, 0.0)
        return Supply(hosts, len(hosts) - len(problems), problem)

    def stop(self) -> None:
        self._loop.wait(self._stop())

    def _tunnel(self, host: str, ticket: Ticket) -> Tunnel:
        agent = {"group": host, "host": host.rpartition("@")[2], **claimed_size(self._config)}
        return Tunnel(host, self._config, ticket, "127.0.0.1", agent)

    async def _start(self) -> None:
        for tunnel in self._tunnels:
            await tunnel.start()

    async def _stop(self) -> None:
        await asyncio.gather(*(tunnel.stop() for tunnel in self._tunnels))
