"""`login = "HOST"`: a batch system whose commands run there, and whose nodes connect there."""

from collections.abc import Mapping, Sequence

from headrace.config.providers import ProviderConfig
from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket
from headrace.providers.site import Outcome, Site
from headrace.providers.ssh.tunnel import Loop, Tunnel


class Login(Site):
    is_remote = True

    def __init__(self, host: str, config: ProviderConfig) -> None:
        super().__init__("")  # the gateway will say what holds there
        self._host = host
        self._config = config
        self._loop = Loop()
        self._tunnel: Tunnel | None = None

    def open(self, ticket: Ticket) -> Ticket:
        if self._tunnel is None:
            self._tunnel = Tunnel(self._host, self._config, ticket, self._config.listen or "*")
            self._loop.wait(self._tunnel.await_first_try())
        if not (ready := self._tunnel.ready):
            raise HeadraceError(self._tunnel.problem or f"{self._host} is not connected")
        self.directory, self.python, self.userid = ready.directory, ready.python, ready.userid
        return ready.ticket

    def close(self) -> None:
        if self._tunnel:
            self._loop.wait(self._tunnel.stop())

    def run(
        self, command: Sequence[str], stdin: str = "", variables: Mapping[str, str] | None = None
    ) -> Outcome:
        if self._tunnel is None:
            raise HeadraceError(f"{self._host} is not connected")
        answer = self._loop.wait(self._tunnel.run(command, stdin, dict(variables or {})))
        if answer.outcome is None:
            raise HeadraceError(answer.error)
        return answer.outcome

    def name_of(self, path: str) -> str:
        return f"{self._host}:{path}"
