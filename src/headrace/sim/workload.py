"""What a simulation is given: nodes, and jobs with the time for which each really ran."""

from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.config.settings import Config
from headrace.core.ledger import Node
from headrace.core.template import Template
from headrace.model.job.urgency import DEFAULT


class SimulatedJob(NamedTuple):
    label: str  # its id in the trace or the history
    submit: float
    runtime: float
    template: Template
    name: str = "job"
    userid: int = 0
    urgency: int = DEFAULT
    width: int = 0  # if it is malleable, the size at which it takes `runtime`


@dataclass(slots=True, kw_only=True)
class Workload:
    nodes: list[Node]
    jobs: list[SimulatedJob]  # in the order of submission
    epoch: float  # the time that is 0 in the trace
    skipped: int = 0
    block: int = 1  # how many of the trace's processors a core stands for
    config: Config = field(default_factory=Config)
    warnings: list[str] = field(default_factory=list)


def pace(template: Template, limit: float) -> float:
    """How much faster a job runs as the equivalent request with that limit, than as its first."""
    return template.duration / limit if template.duration and limit else 1.0
