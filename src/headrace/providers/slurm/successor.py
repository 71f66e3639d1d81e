"""The batch job that is queued behind this one, to carry on with the same state.

It is queued at the start, so it is there however this one ends. Slurm does not keep sbatch's
command line. So the successor has the script's `#SBATCH` lines, and over those what scontrol shows.
"""

import math
import os
import re
import shlex
from collections.abc import Iterator
from itertools import takewhile

from headrace.errors import StateError
from headrace.providers.slurm.commands import Slurm
from headrace.providers.slurm.description import describe_job
from headrace.providers.slurm.surroundings import note_successor, noted_successor, surroundings
from headrace.system.statedir import StateDir

_FLAGS = {
    "Account": "account",
    "Comment": "comment",
    "ExcNodeList": "exclude",
    "Features": "constraint",
    "JobName": "job-name",
    "Licenses": "licenses",
    "MailType": "mail-type",
    "MailUser": "mail-user",
    "MinMemoryCPU": "mem-per-cpu",
    "MinMemoryNode": "mem",
    "Partition": "partition",
    "QOS": "qos",
    "ReqNodeList": "nodelist",
    "Reservation": "reservation",
    "TimeLimit": "time",
    "WorkDir": "chdir",
}
_GPU_FLAGS = {
    "TresPerJob": "gpus",
    "TresPerSocket": "gpus-per-socket",
    "TresPerTask": "gpus-per-task",
    "CpusPerTres": "cpus-per-gpu",
    "MemPerTres": "mem-per-gpu",
}
# These hold for the first job only.
_ONCE = re.compile(r"(?<=\s)(--(array|begin)[=\s]\s*\S+|-[ab]\s*\S+|--hold|--wait|-[HW])(?=\s|$)")


class Successor:
    def __init__(self, state: StateDir) -> None:
        """Refuses a job that cannot have one."""
        here = surroundings()
        self._state, self._job, self._slurm = state, here["job"], Slurm(here["settings"])
        components = describe_job(self._slurm, self._job) if self._job else []
        if len(components) > 1:
            raise StateError(
                "--resubmit cannot repeat a heterogeneous job; queue the next yourself"
            )
        if not components or components[0].fields.get("BatchFlag") == "0":
            raise StateError("--resubmit repeats a batch job; run this in a script for sbatch")
        self._options = list(options_of(components[0].fields))
        if threads := components[0].threads_per_core:
            self._options.append(f"--threads-per-core={threads}")
        self.id: str | None = None

    def queue(self, command: list[str]) -> None:
        if (earlier := noted_successor(self._state)) and self._is_queued(earlier):
            self._slurm.run("scancel", earlier)  # or two chains would share the state
        script = self._slurm.run("scontrol", "write", "batch_script", self._job, "-")
        answer = self._slurm.run(
            *("sbatch", *self._options, f"--dependency=afterany:{self._job}"),
            *("--parsable", "--export=ALL", "--open-mode=append"),
            stdin="\n".join(["#!/bin/sh", *directives_in(script), f"exec {shlex.join(command)}\n"]),
        )
        self.id = answer.strip().rpartition("\n")[2].partition(";")[0]
        note_successor(self._state, self.id)

    def cancel(self) -> None:
        if self.id:
            self._slurm.run("scancel", self.id)
            note_successor(self._state, None)

    def _is_queued(self, job: str) -> bool:
        found = self._slurm.jobs(f"--jobs={job}").get(job)
        return found is not None and not found.running


def directives_in(script: str) -> list[str]:
    head = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.splitlines())
    return [_ONCE.sub("", line) for line in head if line.startswith("#SBATCH")]


def options_of(fields: dict[str, str]) -> Iterator[str]:
    """The options of sbatch that ask for what scontrol shows of a running job."""
    gpus = {
        key: ",".join(re.findall(r"gres[:/]gpu[:=]([^,]+)", fields.get(key, ""))).replace("=", ":")
        for key in _GPU_FLAGS
    }
    yield from (f"--{_GPU_FLAGS[key]}={value}" for key, value in gpus.items() if value)
    if per_node := fields.get("TresPerNode"):
        yield "--gres=" + re.sub(r"gres[:/]", "", per_node).replace("=", ":")
    for key, flag in _FLAGS.items():
        is_memory = key.startswith("MinMemory")
        if key in fields and not (is_memory and gpus["MemPerTres"]):
            # scontrol shows 1536M as 1.50G, which sbatch does not take.
            yield f"--{flag}={_mebibytes(fields[key]) if is_memory else fields[key]}"
    yield from _size_options(fields, by_gpu=bool(gpus["CpusPerTres"]))
    for key, flag in ("StdOut", "output"), ("StdErr", "error"):
        if key in fields and (key == "StdOut" or fields[key] != fields.get("StdOut")):
            folder, name = os.path.split(fields[key])
            name = re.sub(rf"(?<!\d){fields['JobId']}(?!\d)", "%j", name)
            yield f"--{flag}={os.path.join(folder, name)}"


def _size_options(fields: dict[str, str], by_gpu: bool) -> Iterator[str]:
    yield f"--nodes={fields['NumNodes']}"
    if fields.get("OverSubscribe") == "NO" or fields.get("Exclusive") == "NODE":
        yield "--exclusive"
    per_node = fields.get("NtasksPerN:B:S:C", "").partition(":")[0]
    if "NtasksPerTRES" in fields:
        yield f"--ntasks-per-gpu={fields['NtasksPerTRES']}"
    if per_node.isdigit() and int(per_node):
        yield f"--ntasks-per-node={per_node}"
    if fields.get("NumTasks", "").isdigit() and int(fields["NumTasks"]):
        yield f"--ntasks={fields['NumTasks']}"
    if not by_gpu and fields.get("CPUs/Task", "").isdigit():
        yield f"--cpus-per-task={fields['CPUs/Task']}"


def _mebibytes(size: str) -> int:
    unit = size[-1] if size[-1].isalpha() else "M"
    return math.ceil(math.ldexp(float(size.removesuffix(unit)), 10 * ("KMGTP".index(unit) - 1)))
