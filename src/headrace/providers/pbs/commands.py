"""PBS's commands, as its manual pages describe them."""

import calendar
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from headrace.providers.autoscaler import Allocation
from headrace.providers.site import Outcome, Site

_UNDER_WAY, _TO_COME = ("R", "S", "U"), ("Q", "H", "W", "T")
_ALREADY_ENDED = re.compile("Job has finished|Unknown Job Id")
_PLAIN_TIMES = {"TZ": "UTC", "LC_ALL": "C"}  # qstat writes times as its own locale has them
_SIZE = re.compile(r"(\d+)([kmgtp]?)([bw]?)")


class Share(NamedTuple):
    """What a job has of one host. Memory is 0 if it asked for none."""

    cpus: int = 0
    gpus: int = 0
    memory: int = 0


class Pbs:
    def __init__(self, site: Site, variables: Mapping[str, str] | None = None) -> None:
        self._site = site
        self._variables = dict(variables or {}) | _PLAIN_TIMES

    def run(self, *command: str, stdin: str = "") -> str:
        """A job that has ended meanwhile is no error."""
        done = self._site.run(command, stdin, self._variables)
        complaints = done.stderr.strip().splitlines()
        if complaints and all(map(_ALREADY_ENDED.search, complaints)):
            done = Outcome(0, done.stdout, "")
        return done.checked(command[0])

    def attributes(self, *ids: str) -> dict[str, dict[str, str]]:
        """By job. It reads the long format, which every version has, unlike JSON."""
        listing = self.run("qstat", "-f", *ids) if ids else ""
        jobs: dict[str, dict[str, str]] = {}
        for record in re.split("^Job Id: ", listing.replace("\n\t", ""), flags=re.M)[1:]:
            jobs[record.split()[0]] = dict(re.findall(r"^    (\S+) = (.*)", record, re.M))
        return jobs

    def jobs(self, *ids: str) -> dict[str, Allocation]:
        """Those that have not ended."""
        return {
            key: Allocation(job["job_state"] in _UNDER_WAY, _nodes_of(job), _end_of(job))
            for key, job in self.attributes(*ids).items()
            if job["job_state"] in (*_UNDER_WAY, *_TO_COME)
        }


def shares_of(job: Mapping[str, str]) -> dict[str, Share]:
    """By host. `exec_host` and `exec_vnode` list the same chunks, and a host may have several."""
    shares: dict[str, Share] = {}
    chunks = re.findall(r"\((.*?)\)", job["exec_vnode"])
    for place, chunk in zip(job["exec_host"].split("+"), chunks, strict=True):
        host = place.partition("/")[0]
        amounts = (re.findall(rf":{name}=(\w+)", chunk) for name in ("ncpus", "ngpus", "mem"))
        before = shares.get(host, Share())
        totals = (had + sum(map(_number, more)) for had, more in zip(before, amounts, strict=True))
        shares[host] = Share(*totals)
    return shares


def _number(text: str) -> int:
    """A count, or a size in bytes."""
    digits, prefix, unit = _SIZE.findall(text.lower())[0]
    return int(digits) * (8 if unit == "w" else 1) << 10 * " kmgtp".index(prefix or " ")


def _nodes_of(job: Mapping[str, str]) -> int:
    return len(shares_of(job)) if "exec_vnode" in job else int(job.get("Resource_List.nodect", 1))


def _end_of(job: Mapping[str, str]) -> float:
    if "stime" not in job or "Resource_List.walltime" not in job:
        return 0.0
    first = job["stime"].split()[0]  # some versions give seconds since the epoch
    start = int(first) if first.isdigit() else calendar.timegm(time.strptime(job["stime"]))
    fields = reversed(job["Resource_List.walltime"].split(":"))
    return start + float(sum(float(field) * 60**place for place, field in enumerate(fields)))
