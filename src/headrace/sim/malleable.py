"""The model of a malleable job: which sizes it takes, and how fast it runs at each."""

import math
import random
from dataclasses import replace

from headrace.core.template import Template
from headrace.formats.count import Count
from headrace.model.jobspec.elasticity import Elasticity
from headrace.sim.workload import SimulatedJob, Workload

RESIZE_SECONDS = 30.0
_EFFICIENCY = 0.8  # at the width that the job asked for
_MALLEABLE = Elasticity("notify", malleable=True)


def make_malleable(workload: Workload, fraction: float, seed: int) -> None:
    """Makes that fraction malleable, at random, of the jobs with several slots of one kind."""
    chance = random.Random(seed).random
    flexible: dict[int, Template] = {}  # by the identity of the rigid one, which jobs share

    def chosen(job: SimulatedJob) -> SimulatedJob:
        shape = job.template.shape
        width = shape.parts[0].size.minimum
        if width == 1 or len(shape.slots) > 1 or job.template.nests or chance() >= fraction:
            return job
        if id(job.template) not in flexible:
            flexible[id(job.template)] = _flexible(job.template)
        return job._replace(template=flexible[id(job.template)], width=width)

    workload.jobs = list(map(chosen, workload.jobs))


def speed(width: int, size: int) -> float:
    """By Amdahl's law, and 1 at its own width."""
    serial = (1 / _EFFICIENCY - 1) / (width - 1)
    return (serial + (1 - serial) / width) / (serial + (1 - serial) / size)


def _flexible(template: Template) -> Template:
    """Its limit is long enough for its smallest size, since it may never get more."""
    width = template.shape.parts[0].size.minimum
    minimum = math.ceil(width / 4)
    return replace(
        template,
        shape=template.shape.sized(Count(minimum, 2 * width)),
        duration=template.duration / speed(width, minimum),
        elasticity=_MALLEABLE,
    )
