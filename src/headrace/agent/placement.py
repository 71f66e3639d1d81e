"""What each task of a launch is told and given: its variables, CPUs, GPUs and template tags."""

from collections.abc import Sequence

from headrace.agent.node import Node
from headrace.agent.program import Program
from headrace.core.orders import Launch
from headrace.formats import idset, mustache
from headrace.formats.jobid import ENCODINGS, JobID
from headrace.formats.shell_options import parse_affinity_map
from headrace.formats.text import to_bytes

TAG_VARIABLE = b"HEADRACE_TAG"  # marks every descendant of an attempt


class Placement:
    def __init__(
        self, node: Node, program: Program, launch: Launch, copy: int | None, incarnation: str
    ) -> None:
        self.node = node
        self.program = program
        self.launch = launch
        self.tag = f"{incarnation}.{launch.job}.{launch.attempt}".encode()
        self.tmpdir = ""
        # By local id: each task's group, and its place in that.
        self.tasks = [(group, n) for group in launch.groups for n in range(len(group.ranks))]
        self._copy = copy
        self._id = JobID(launch.job)
        self._shown_id = self._id.f58plain if program.ascii_ids else self._id.f58

    def rank(self, local: int) -> int:
        group, index = self.tasks[local]
        return group.ranks[index]

    def command(self, local: int, first: list[str]) -> list[bytes]:
        """`first` is the command of the jobspec's first task, which is no part of its template."""
        command = [first, *self.program.later_commands][self.tasks[local][0].task]
        return [to_bytes(self.render(argument, local)) for argument in command]

    def cpus(self, local: int) -> frozenset[int] | None:
        """None leaves the task unbound."""
        mode = self.program.cpu_affinity
        if mode == "off" or not self.node.bind:
            return None
        if mode.startswith("map:"):
            return frozenset(_mapped(mode, local))
        cores = self._portion(self.tasks[local][0].cores or self.launch.cores, mode, local)
        return frozenset().union(*[self.node.cores[core] for core in cores])

    def environment(self, local: int) -> dict[bytes, bytes]:
        launch, program = self.launch, self.program
        variables = {
            **program.environments[self.tasks[local][0].task],
            b"FLUX_JOB_ID": self._shown_id.encode(),
            b"FLUX_JOB_ID_PATH": b"/" + self._shown_id.encode(),
            b"FLUX_JOB_SIZE": b"%d" % launch.total_tasks,
            b"FLUX_JOB_NNODES": b"%d" % launch.nnodes,
            b"FLUX_JOB_TMPDIR": to_bytes(self.tmpdir),
            b"FLUX_TASK_RANK": b"%d" % self.rank(local),
            b"FLUX_TASK_LOCAL_ID": b"%d" % local,
            b"HEADRACE_URI": to_bytes(self.node.uri),
            b"HEADRACE_NODE_RANK": b"%d" % self.node.rank,
            b"HEADRACE_ATTEMPT": b"%d" % launch.attempt,
            TAG_VARIABLE: self.tag,
        }
        if self._copy is not None:
            variables[b"FLUX_JOB_CC"] = b"%d" % self._copy
        if program.gpu_affinity != "off":
            variables[b"CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus(local)).encode() or b"-1"
            variables.setdefault(b"CUDA_DEVICE_ORDER", b"PCI_BUS_ID")
        for name, template in program.expanded_variables.items():
            variables[to_bytes(name)] = to_bytes(self.render(template or "", local))
        return variables

    def gpus(self, local: int) -> list[str]:
        mode = self.program.gpu_affinity
        if mode.startswith("map:"):
            return list(map(str, _mapped(mode, local)))
        own = self.tasks[local][0].gpus
        gpus = self._portion(self.launch.gpus if own is None else own, mode, local)
        return [self.node.gpus[gpu] for gpu in gpus]

    def render(self, template: str, local: int) -> str:
        return mustache.render(template, lambda tag: self._tag_value(tag, local))

    def _portion(self, units: Sequence[int], mode: str, local: int) -> Sequence[int]:
        if mode != "per-task":
            return units
        group, index = self.tasks[local]
        first = index * len(units) // len(group.ranks)
        stop = (index + 1) * len(units) // len(group.ranks)
        return units[first : max(stop, first + 1)]

    def _tag_value(self, tag: str, local: int) -> object:
        launch = self.launch
        subject, _, encoding = tag.partition(".")
        if subject in ("id", "jobid"):
            if encoding in ("", "f58"):
                return self._shown_id
            return getattr(self._id, encoding) if encoding in ENCODINGS else None
        return {
            "name": launch.name,
            "nnodes": launch.nnodes,
            "tmpdir": self.tmpdir,
            "attempt": launch.attempt,
            **dict.fromkeys(("size", "ntasks"), launch.total_tasks),
            **dict.fromkeys(("taskid", "task.id", "task.rank"), self.rank(local)),
            **dict.fromkeys(("task.index", "task.localid"), local),
            "node.id": launch.node_index,
            "node.name": self.node.host,
            "node.broker_rank": self.node.rank,
            "node.cores": idset.encode(launch.cores),
            "node.gpus": idset.encode(launch.gpus),
            "node.ncores": len(launch.cores),
        }.get(tag)


def _mapped(mode: str, local: int) -> list[int]:
    entries = parse_affinity_map(mode)
    return entries[local % len(entries)]
