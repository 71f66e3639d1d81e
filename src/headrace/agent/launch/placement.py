"""What each task of a launch is told and given: its variables, CPUs, GPUs and template tags."""

import os
import socket
from collections.abc import Sequence
from functools import lru_cache

from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.own_programs import for_script, nested, on_end, shielded
from headrace.agent.launch.program import Program
from headrace.agent.launch.spawn import TAG_VARIABLE
from headrace.agent.launch.tmpdirs import base_of, name_for_socket
from headrace.agent.node import Node
from headrace.formats import fastjson
from headrace.formats.jobid import base58
from headrace.formats.text import to_bytes
from headrace.model.jobspec.shell_options import parse_affinity_map
from headrace.model.jobspec.tags import Tags
from headrace.model.resources.gpus import as_number, by_gpu
from headrace.protocol.agent_messages import Run
from headrace.protocol.forks import CALL_VARIABLE
from headrace.system.frozen_time import FILES_VARIABLE, files_within
from headrace.system.machine import gpu_variables
from headrace.system.variables import OPEN_MPI_ALONE, PARENTS_VARIABLE, SLURM_JOB_VARIABLE

_SHARE_VARIABLE = b"HEADRACE_GPU_SHARE"


class Placement:
    def __init__(self, node: Node, program: Program, run: Run, incarnation: str) -> None:
        self.node = node
        self.program = program
        self.launch = launch = run.launch
        self.name = f"{incarnation}.{launch.job}.{launch.attempt}"
        self.tag = node.tag(self.name)
        self.speaks_pmi = program.speaks_pmi(launch.total_tasks)
        self._for_torch = program.torch == "on" or (
            program.torch is None and launch.total_tasks > 1
        )
        self.port = launch.meeting[1] or (_free_port() if self._for_torch else 0)
        self.tmpdir = f"{base_of(incarnation)}/{launch.job}.{launch.attempt}"
        # By local id: each task's group, and its place in that.
        self.tasks = [(group, n) for group in launch.groups for n in range(len(group.ranks))]
        # Where the script finds its job's instance, on the node that leads one.
        self.nest_directory = ""
        if program.instance is not None and self.tasks and self.rank(0) == 0:
            self.nest_directory = name_for_socket(incarnation)
        self._command: list[str] = fastjson.loads(run.command)  # of the first task
        # Any user can read a process's arguments, so a call's own go in a variable.
        has_call = program.interpreter and self._command[-2:-1] == ["call"]
        self._call = self._command.pop() if has_call else ""
        self._copy = run.copy
        self._slurm = run.slurm or {}
        self._shown_id = ("f" if program.ascii_ids else "ƒ") + base58(launch.job)
        # Prepare the first task now, unless it needs ids that a prefetched job gets at its start.
        self._has_tags = program.has_templates or "{{" in "".join(self._command)
        late = launch.gpus or self._has_tags
        self._first = self._invocation(0) if self.tasks and not late else None

    def rank(self, local: int) -> int:
        group, index = self.tasks[local]
        return group.ranks[index]

    @property
    def frozen_file(self) -> str:
        """Beside its temporary directory, since a guest could plant a link within that."""
        return f"{self.tmpdir}.frozen"

    def task_name(self, local: int) -> str:
        return f"task {self.rank(local)} (host {self.node.host})"

    def invocation(self, local: int) -> Invocation:
        return self._first if self._first and not local else self._invocation(local)

    def invocation_of_leader(self) -> Invocation:
        return self._of_own_python(self._node_of_nest(), 0)

    def _invocation(self, local: int) -> Invocation:
        # A guest's --on-end stays with the guest's installation, who may be unable to read ours.
        if self.program.is_on_end and self.launch.userid == self.node.owner:
            return self._of_own_python(on_end(), local)
        if self.program.instance is not None and not self.nest_directory:
            return self._of_own_python(self._node_of_nest(), local)
        shared, own = self._environment(local)
        if self.nest_directory:
            variables = for_script(shared.variables | own, self.program, self.nest_directory)
            shared, own = Environment(variables), {}
        return Invocation(self._arguments(local), shared, own)

    def _of_own_python(self, command: list[str], local: int) -> Invocation:
        shared, own = self._environment(local)
        own[FILES_VARIABLE.encode()] = to_bytes(files_within(self.frozen_file))
        variables = Environment(shielded(shared.variables | own))
        return Invocation(list(map(os.fsencode, command)), variables, {})

    def _node_of_nest(self) -> list[str]:
        return nested(self.node, self.program, self.launch, bool(self.cpus(0)))

    def _arguments(self, local: int) -> list[bytes]:
        if not self._has_tags:
            return list(map(to_bytes, self._command))
        command = [self._command, *self.program.later_commands][self.tasks[local][0].task]
        return [to_bytes(self.render(argument, local)) for argument in command]

    def cpus(self, local: int) -> frozenset[int] | None:
        """None leaves the task unbound."""
        mode = self.program.cpu_affinity
        if mode == "on" and len(self.launch.cores) == 1 and self.node.bind:
            return self.node.cores[self.launch.cores[0]]
        if mode == "off" or not (self.node.bind and self.launch.cores):
            return None
        if mode.startswith("map:"):
            return frozenset(_mapped(mode, local))
        own = self.tasks[local][0].cores or self.launch.cores
        cores = self._portion(own, self.node.numa.cores, mode, local)
        return frozenset().union(*[self.node.cores[core] for core in cores])

    def _environment(self, local: int) -> tuple[Environment, dict[bytes, bytes]]:
        """The variables that the same task of other jobs has too, and this job's own."""
        launch, program = self.launch, self.program
        group, index = self.tasks[local]
        gpus = None if program.gpu_affinity == "off" else tuple(self.gpus(local))
        size, place = (launch.total_tasks, launch.nnodes), (group.ranks[index], local)
        shared = _shared(self.node, program, group.task, size, place, launch.attempt_number, gpus)
        shown_id = self._shown_id.encode()
        own = {
            b"FLUX_JOB_ID": shown_id,
            b"FLUX_JOB_ID_PATH": self.node.id_path + shown_id,
            b"FLUX_JOB_TMPDIR": to_bytes(self.tmpdir),
            TAG_VARIABLE: self.tag,
        }
        if self._call:
            own[CALL_VARIABLE.encode()] = to_bytes(self._call)
        if self._copy is not None:
            own[b"FLUX_JOB_CC"] = b"%d" % self._copy
        if self._slurm:
            own |= {to_bytes(name): to_bytes(value) for name, value in self._slurm.items()}
            if program.instance is not None:
                above = shared.variables.get(to_bytes(PARENTS_VARIABLE), b"").split()
                own[to_bytes(SLURM_JOB_VARIABLE)] = b"%d" % len(above)
        if launch.gpu_shares and (shares := self._gpu_shares(local)):
            parts = (str(as_number(shares[gpu])) for gpu in sorted(shares))
            own[_SHARE_VARIABLE] = ",".join(parts).encode()
        if launch.alternative is not None:
            own[b"HEADRACE_ALTERNATIVE"] = b"%d" % launch.alternative
        if launch.location or launch.providers:
            own |= _whereabouts(launch.location, launch.providers)
        if self.speaks_pmi or self._for_torch:
            own |= self._for_parallel_tasks(local, shared.variables)
        for name, template in program.expanded_variables.items():
            own[to_bytes(name)] = to_bytes(self.render(template or "", local))
        return shared, own

    def gpus(self, local: int) -> list[str]:
        mode = self.program.gpu_affinity
        if mode.startswith("map:"):
            return list(map(str, _mapped(mode, local)))
        if not self.launch.gpus:  # a job with no cores either overlaps all the others
            return [] if self.launch.cores else list(self.node.gpus)
        if shares := self._gpu_shares(local):
            return [self.node.gpus[gpu] for gpu in sorted(shares)]
        own = self.tasks[local][0].gpus
        gpus = self._portion(
            self.launch.gpus if own is None else own, self.node.numa.gpus, mode, local
        )
        return [self.node.gpus[gpu] for gpu in gpus]

    def _gpu_shares(self, local: int) -> dict[int, int]:
        """Those of the task's own slots, since a share counts only on the GPU where it lies."""
        shares, domains = self.launch.gpu_shares, self.node.numa.gpus
        if not shares or len(dict(shares)) < len(self.launch.gpus):
            return {}
        homes = [domains[gpu] for gpu, _ in shares] if domains else ()
        own = self._portion(range(len(shares)), homes, "per-task", local)
        return by_gpu(tuple(shares[index] for index in own))

    def render(self, template: str, local: int) -> str:
        if "{{" not in template:
            return template
        place = self.node.host, self.node.rank, self.tmpdir
        tags = Tags(self.launch, self._shown_id, *place, self._slurm)
        return tags.render(template, self.rank(local), local)

    def _for_parallel_tasks(self, local: int, given: dict[bytes, bytes]) -> dict[bytes, bytes]:
        launch, values = self.launch, dict[str, object]()
        if self.speaks_pmi:
            values |= {"PMI_FD": 3, "PMI_RANK": self.rank(local), "PMI_SIZE": launch.total_tasks}
        if self._for_torch:
            values |= {"RANK": self.rank(local), "WORLD_SIZE": launch.total_tasks}
            values |= {"LOCAL_RANK": local, "LOCAL_WORLD_SIZE": len(self.tasks)}
            values |= dict.fromkeys(("GROUP_RANK", "NODE_RANK"), launch.node_index)
            meeting = {
                "MASTER_ADDR": launch.meeting[0] or self.node.address,
                "MASTER_PORT": self.port,
            }
            values |= {name: value for name, value in meeting.items() if name.encode() not in given}
        return {name.encode(): str(value).encode() for name, value in values.items()}

    def _portion(
        self, units: Sequence[int], domains: Sequence[int], mode: str, local: int
    ) -> Sequence[int]:
        if mode != "per-task":
            return units
        if domains:  # so that a task's cores and its GPUs come from the same one
            units = sorted(units, key=domains.__getitem__)
        group, index = self.tasks[local]
        first = index * len(units) // len(group.ranks)
        stop = (index + 1) * len(units) // len(group.ranks)
        return units[first : max(stop, first + 1)]


@lru_cache(maxsize=64)
def _shared(
    node: Node,
    program: Program,
    task: int,
    size: tuple[int, int],
    place: tuple[int, int],
    attempt: int,
    gpus: tuple[str, ...] | None,
) -> Environment:
    variables = program.environments[task] | {
        b"FLUX_JOB_SIZE": b"%d" % size[0],
        b"FLUX_JOB_NNODES": b"%d" % size[1],
        b"FLUX_TASK_RANK": b"%d" % place[0],
        b"FLUX_TASK_LOCAL_ID": b"%d" % place[1],
        b"HEADRACE_NODE_RANK": b"%d" % node.rank,
        b"HEADRACE_ATTEMPT": b"%d" % attempt,
    }
    variables.pop(_SHARE_VARIABLE, None)  # its submitter's
    if node.outer_tag and PARENTS_VARIABLE in os.environ:  # as they are on this node
        variables[to_bytes(PARENTS_VARIABLE)] = to_bytes(os.environ[PARENTS_VARIABLE])
    if gpus is not None:
        for name, value in gpu_variables(gpus).items():
            variables.pop(name.encode(), None)
            if value is not None:
                variables[name.encode()] = value.encode()
        variables.setdefault(b"CUDA_DEVICE_ORDER", b"PCI_BUS_ID")
    # With PMI, each of several tasks would quietly run as a world of its own.
    if program.instance is None and not program.speaks_pmi(size[0]):
        variables = {k.encode(): v.encode() for k, v in OPEN_MPI_ALONE.items()} | variables
    return Environment(variables)


@lru_cache(maxsize=64)
def _whereabouts(
    location: tuple[tuple[str, str], ...], providers: tuple[str, ...]
) -> dict[bytes, bytes]:
    values = {f"HEADRACE_NODE_{level.upper().replace('-', '_')}": name for level, name in location}
    if providers:
        values["HEADRACE_JOB_PROVIDERS"] = ",".join(providers)
    return {to_bytes(name): to_bytes(value) for name, value in values.items()}


def _mapped(mode: str, local: int) -> list[int]:
    entries = parse_affinity_map(mode)
    return entries[local % len(entries)]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
