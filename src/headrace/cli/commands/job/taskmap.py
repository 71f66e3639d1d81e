"""Prints which node each task of a job was started on, as an RFC 34 task map, or converts a map.

Nodes are numbered from 0 within the job. For a pending job it waits.

examples:
  headrace job taskmap --to=hosts ID
  headrace job taskmap --to=raw '[[0,2,4,1]]'
"""

from collections.abc import Callable

from headrace.cli.console import Args, Parser, UsageError, about, count, read_id
from headrace.cli.display.tasks import first_placement
from headrace.client.instance import connect
from headrace.errors import FormatError, RefusedError
from headrace.formats import idset, taskmap

_WRITERS: dict[str, Callable[[list[int]], str]] = {
    "json": taskmap.encode,
    "raw": taskmap.encode_raw,
    "pmi": taskmap.encode_pmi,
    "multiline": lambda nodes: "\n".join(f"{task}: {node}" for task, node in enumerate(nodes)),
}


def configure(parser: Parser) -> None:
    parser.add_argument("source", metavar="ID|MAP", help="a job's id, or a task map in any form")
    add = parser.add_argument
    add("--taskids", type=count, metavar="NODE", help="print the tasks on this node")
    add("--ntasks", type=count, metavar="NODE", help="print how many tasks are on this node")
    add("--nodeid", type=count, metavar="TASK", help="print the node of this task")
    add("--hostname", type=count, metavar="TASK", help="print the host of this task")
    add("--to", choices=(*_WRITERS, "hosts"), help="print the map in this form (default: json)")


def run(args: Args) -> None:
    questions = args.taskids, args.ntasks, args.nodeid, args.hostname, args.to
    if sum(question is not None for question in questions) > 1:
        raise UsageError("give only one of --taskids, --ntasks, --nodeid, --hostname and --to")
    nodes, hosts = _read(args.source)
    if not hosts and (args.hostname is not None or args.to == "hosts"):
        raise UsageError("a task map names no hosts; give a job's id")
    tasks = taskmap.tasks_by_node(nodes)
    if (node := args.ntasks if args.taskids is None else args.taskids) is not None:
        if node not in tasks:
            raise RefusedError(f"node {node} has no task; these have: {idset.encode(tasks)}")
        print(len(tasks[node]) if args.taskids is None else idset.encode(tasks[node]))
    elif (task := args.hostname if args.nodeid is None else args.nodeid) is not None:
        if task >= len(nodes):
            raise RefusedError(f"there is no task {task}; the map has {len(nodes)}, from 0")
        print(hosts[nodes[task]] if args.nodeid is None else nodes[task])
    elif args.to == "hosts":
        print(*(f"{hosts[node]}: {idset.encode(tasks[node])}" for node in sorted(tasks)), sep="\n")
    else:
        print(_WRITERS[args.to or "json"](nodes))


def _read(source: str) -> tuple[list[int], list[str]]:
    try:
        job_id = read_id(source)
    except FormatError:
        job_id = None
    if not job_id:  # `0` is the map of one task
        return taskmap.parse(source), []
    with connect() as instance, about(job_id):
        (job := instance.job(job_id)).wait_event("start")
        placement = first_placement(job)
    return placement.node_of_task, [node.host for node in placement.nodes]
