"""What Slurm gave a job, from `scontrol --details show job`.

A job's variables tell only what it asked for. That leaves out the GPUs which `--exclusive`
implies, and does not say how much memory or how many GPUs each node has.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from headrace.errors import HeadraceError
from headrace.formats import hostlist
from headrace.providers.slurm.commands import Slurm

_FIELD = re.compile(r"(?:^|\s)([A-Z][\w/:]*)=(\S*)")
# Each of these has a line to itself, since its value may hold anything.
_TEXT = re.compile(
    r"^ +(Command|SubmitLine|WorkDir|\w*Comment|Std\w+)=(.*)$| (JobName)=(.*)$", re.M
)
_SHARE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=(\d+) GRES=(\S*)", re.M)


class Share(NamedTuple):
    """What the job has on each of these nodes."""

    hosts: str
    mebibytes: int  # 0 if Slurm does not count memory
    gres: str  # as `--gres` takes it; empty if there is no GPU


class Component(NamedTuple):
    """A job, or one part of a heterogeneous job."""

    fields: dict[str, str]  # those that are set
    shares: list[Share]

    @property
    def threads_per_core(self) -> int:
        """How many of a core's threads it asked to use, or 0 for all."""
        count = self.fields.get("ReqB:S:C:T", "").rpartition(":")[2]
        return int(count) if count.isdigit() else 0

    @property
    def hosts(self) -> list[str]:
        return hostlist.parse(self.fields.get("NodeList", ""))


def describe_job(slurm: Slurm, job: str) -> list[Component]:
    """Asked for an array's first id, scontrol shows all its elements, which are other jobs."""
    listing = slurm.run("scontrol", "--details", "show", "job", job)
    components = [c for c in read_jobs(listing) if job in map(c.fields.get, ("JobId", "HetJobId"))]
    if not components:
        raise HeadraceError(f"scontrol does not show the Slurm job {job}")
    return components


def read_jobs(listing: str) -> Iterator[Component]:
    for record in re.split(r"^(?=JobId=)", listing, flags=re.M)[1:]:
        texts = {m[1] or m[3]: (m[2] or m[4] or "").strip() for m in _TEXT.finditer(record)}
        fields = dict(_FIELD.findall(_TEXT.sub("", record))) | texts
        shares = (
            Share(hosts, int(mem), _gres(gres)) for hosts, mem, gres in _SHARE.findall(record)
        )
        yield Component({k: v for k, v in fields.items() if v not in ("", "(null)")}, list(shares))


def gpus_in(gres: str) -> int:
    counts = (entry.rpartition(":")[2] for entry in gres.split(",") if entry.startswith("gpu:"))
    return sum(map(int, counts))


def _gres(detail: str) -> str:
    """From the likes of `gpu:a100:2(IDX:0-1),nvme:100`."""
    entries = re.sub(r"\(.*?\)", "", detail.replace("(CNT:", ":").replace("(IDX", "(")).split(",")
    counted = [entry.rstrip(")") for entry in entries if re.search(r":[1-9]\d*\w?\)?$", entry)]
    return ",".join(counted) if any(entry.startswith("gpu:") for entry in counted) else ""
