"""The two ways in which an attempt's tasks can find each other: PMI-1 and PMIx."""

from headrace.agent.launch.placement import Placement
from headrace.agent.link.connection import Link
from headrace.agent.mpi.pmi import Fail, Pmi
from headrace.agent.mpi.pmix import PmixPort
from headrace.agent.workers import Workers
from headrace.system.reactor import Reactor


class MpiService:
    def __init__(
        self, reactor: Reactor, link: Link, workers: Workers, placement: Placement, fail: Fail
    ) -> None:
        self.pmi = Pmi(reactor, link, placement, fail)
        self.pmix = PmixPort(reactor, workers, placement, self.pmi)

    def close(self) -> None:
        self.pmix.close()
        self.pmi.close()
