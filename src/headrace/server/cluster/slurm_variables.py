"""Slurm's variables for one launch of a job that came from Slurm's commands."""

from headrace.core.job import Job
from headrace.model.job import slurm_variables
from headrace.model.job.number import JobNumber
from headrace.model.orders import Launch, PrefetchedLaunch
from headrace.model.resources.layout import lay_out
from headrace.model.resources.rset import NodeShare, ResourceSet
from headrace.server.engine import Engine


def variables_for(engine: Engine, launch: Launch, rank: int, job: Job) -> dict[str, str]:
    number = engine.store.numbers.of(job.id) or JobNumber(int(job.id))  # a repair may have lost it
    host = node.whole.host if (node := engine.core.nodes.known.get(rank)) else ""
    asked, share = job.template.slurm, NodeShare(0, host, launch.cores, launch.gpus, launch.memory)
    assert asked
    ranks = [task for group in launch.groups for task in group.ranks]
    if isinstance(launch, PrefetchedLaunch) or not job.running:  # it holds nothing yet
        held, tasks = ResourceSet((share,)), [len(ranks)]
    else:
        held = job.current.first._replace(expiration=job.current.limit.expiration)
        layout = lay_out(job.shape, job.tasks, held)
        tasks = [sum(len(group.ranks) for group in groups) for groups in layout]
    variables = slurm_variables.of_node(share, in_step=not job.template.nests)
    variables["SLURM_GTIDS"] = ",".join(map(str, ranks))
    if not asked.is_step:
        variables |= slurm_variables.of_job(number, launch.name, job.queue, asked, held)
        if launch.attempt_number > 1:
            variables["SLURM_RESTART_COUNT"] = launch.attempt_number - 1
    if not job.template.nests:
        step, hosts = number.number - 1 if asked.is_step else 0, [n.host for n in held.nodes]
        variables |= slurm_variables.of_step(step, hosts, tasks)
    return {name: str(value) for name, value in variables.items()}
