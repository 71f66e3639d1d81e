"""Those of Slurm's variables that are known only once a job has its number and its nodes."""

from collections.abc import Sequence

from headrace.formats import hostlist, repeats
from headrace.model.job.number import JobNumber
from headrace.model.jobspec.slurm import SlurmRequest
from headrace.model.resources.layout import spread
from headrace.model.resources.rset import NodeShare, ResourceSet

DEFAULT_PARTITION = "default"  # of an instance that has no named queues

Variables = dict[str, object]


def of_job(
    number: JobNumber, name: str, queue: str | None, asked: SlurmRequest, held: ResourceSet
) -> Variables:
    hosts, cores = [node.host for node in held.nodes], [len(node.cores) for node in held.nodes]
    tasks = _tasks_by_node(asked, cores)
    variables: Variables = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), number.number),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hostlist.encode(hosts)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(hosts)),
        "SLURM_JOB_NAME": name,
        "SLURM_JOB_PARTITION": queue or DEFAULT_PARTITION,
        "SLURM_JOB_CPUS_PER_NODE": repeats.encode(cores),
        "SLURM_TASKS_PER_NODE": repeats.encode(tasks),
    }
    if asked.ntasks or asked.per_node:
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), sum(tasks))
    if number.array is not None:
        variables |= {"SLURM_ARRAY_JOB_ID": number.array, "SLURM_ARRAY_TASK_ID": number.element}
    times = {"SLURM_JOB_START_TIME": held.starttime, "SLURM_JOB_END_TIME": held.expiration}
    return variables | {name: int(time) for name, time in times.items() if time}


def of_step(step: int, hosts: Sequence[str], tasks: Sequence[int]) -> Variables:
    return {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), step),
        **dict.fromkeys(("SLURM_STEP_NUM_NODES", "SLURM_NNODES"), len(hosts)),
        **dict.fromkeys(("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"), sum(tasks)),
        **dict.fromkeys(
            ("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"), repeats.encode(tasks)
        ),
        "SLURM_STEP_NODELIST": hostlist.encode(hosts),
    }


def of_node(share: NodeShare, in_step: bool) -> Variables:
    variables: Variables = {"SLURM_CPUS_ON_NODE": len(share.cores)} if share.cores else {}
    if share.gpus:
        ids = ",".join(map(str, share.gpus))
        variables["SLURM_STEP_GPUS" if in_step else "SLURM_JOB_GPUS"] = ids
        variables["SLURM_GPUS_ON_NODE"] = len(share.gpus)
    return variables


def _tasks_by_node(asked: SlurmRequest, cores: list[int]) -> list[int]:
    room = [max(1, count // asked.cpus) for count in cores]
    if asked.per_node:
        room = [asked.per_node] * len(cores)
    return spread(asked.ntasks, room) if asked.ntasks else room
