"""What `scontrol show` prints of a job, a partition or a node: lines of KEY=VALUE."""

from collections.abc import Mapping

from headrace.client.cluster import NodeInfo
from headrace.compat.slurm.commands.queries import text
from headrace.compat.slurm.commands.queries.partitions import (
    Partition,
    gres_of,
    names_of,
    state_of,
    used_cores,
)
from headrace.compat.slurm.commands.queries.rows import Row
from headrace.formats.sizes import MEBIBYTE
from headrace.model.job.slurm_variables import DEFAULT_PARTITION

Record = list[Mapping[str, object]]  # None and "" are shown as (null)


def of_job(row: Row) -> Record:
    info, asked, number = row.info, row.asked, row.number
    array = {"ArrayJobId": number.array, "ArrayTaskId": row.indexes} if row.indexes else {}
    memory = {"MinMemoryNode": text.size(asked("mem", 0))}
    if asked("mem-per-cpu"):
        memory = {"MinMemoryCPU": text.size(asked("mem-per-cpu"))}
    files = {"StdErr": "error", "StdIn": "input", "StdOut": "output"}
    # fmt: off
    return [
        {"JobId": number.number, **array, "JobName": row.name},
        {"UserId": f"{row.user}({info.userid})", "GroupId": "{}({})".format(*row.group)},
        {"Priority": info.priority or 0, "Account": info.bank, "QOS": asked("qos", "normal")},
        {"JobState": row.state, "Reason": row.reason, "Dependency": row.dependency},
        {"Requeue": int(not asked("no-requeue")), "Restarts": row.restarts,
         "BatchFlag": int(row.has_script), "ExitCode": "{}:{}".format(*row.exit)},
        {"RunTime": text.span(row.elapsed, True), "TimeLimit": text.limit(info.duration, True)},
        {"SubmitTime": text.date(info.t_submit), "EligibleTime": text.date(info.t_priority)},
        {"StartTime": text.date(row.expected_start), "EndTime": text.date(row.expected_end)},
        {"Partition": row.partition},
        {"ReqNodeList": asked("nodelist"), "ExcNodeList": asked("exclude")},
        {"NodeList": row.nodelist},
        *({"BatchHost": host} for host in row.hosts[:1]),
        {"NumNodes": row.nodes, "NumCPUs": row.cpus, "NumTasks": row.tasks,
         "CPUs/Task": asked("cpus-per-task", 1)},
        {"ReqTRES": row.tres},
        {"AllocTRES": row.tres if row.start else None},
        {**memory},
        {"Features": asked("constraint"), "Licenses": asked("licenses")},
        {"Command": asked("command")},
        {"WorkDir": info.cwd},
        *({"Comment": comment} for comment in [row.comment] if comment),
        *({key: path} for key, stream in files.items() if (path := row.file(stream))),
    ]
    # fmt: on


def of_partition(partition: Partition) -> Record:
    queue, nodes = partition.queue, partition.nodes
    # fmt: off
    return [
        {"PartitionName": partition.name},
        {"Default": "YES" if partition.is_default else "NO"},
        {"DefaultTime": text.limit(queue.default_duration, True, "NONE")},
        {"MaxNodes": queue.max_size.get("nnodes", "UNLIMITED"),
         "MaxTime": text.limit(queue.max_duration, True),
         "MinNodes": queue.min_size.get("nnodes", 0)},
        {"Nodes": names_of(nodes)},
        {"State": partition.availability.upper(), "TotalCPUs": sum(n.ncores for n in nodes),
         "TotalNodes": len(nodes)},
    ]
    # fmt: on


def of_node(node: NodeInfo) -> Record:
    state = state_of(node).upper()
    state = {"DRAINED": "IDLE+DRAIN", "DRAINING": "MIXED+DRAIN"}.get(state, state)
    # fmt: off
    return [
        {"NodeName": node.host, "CoresPerSocket": max(node.sockets, default=0)},
        {"CPUAlloc": used_cores(node), "CPUTot": node.ncores},
        {"AvailableFeatures": ",".join(node.properties)},
        {"Gres": gres_of(node)},
        {"NodeAddr": node.host, "NodeHostName": node.host},
        {"RealMemory": node.memory // MEBIBYTE,
         "AllocMem": (node.memory - node.free_memory) // MEBIBYTE, "Sockets": len(node.sockets)},
        {"State": state, "ThreadsPerCore": 1},
        {"Partitions": ",".join(filter(None, node.queues)) or DEFAULT_PARTITION},
        *({"Reason": reason} for reason in [node.drain_reason] if reason),
    ]
    # fmt: on
